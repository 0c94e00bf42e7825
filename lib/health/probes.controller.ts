import {
  Controller,
  Get,
  Header,
  HttpStatus,
  Inject,
  Res,
  type Type,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import type { HealthSettings, ProbeTag } from './health.options.js';
import { ProbesService, type Report } from './probes.service.js';

/** Express's response and Fastify's reply. */
interface Reply {
  status(code: number): unknown;
}

/** A class for each `forRoot`, since its path and decorators are metadata on the class. */
export function probesController({ path, decorators }: HealthSettings): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  class ProbesController {
    constructor(@Inject(ProbesService) private readonly probes: ProbesService) {}

    @Get('live')
    live(@Res({ passthrough: true }) reply: Reply): Promise<Report> {
      return this.answer('live', reply);
    }

    @Get('ready')
    ready(@Res({ passthrough: true }) reply: Reply): Promise<Report> {
      return this.answer('ready', reply);
    }

    @Get('startup')
    startup(@Res({ passthrough: true }) reply: Reply): Promise<Report> {
      return this.answer('startup', reply);
    }

    /** It does not throw: an exception filter would report every failed probe, or rewrite it. */
    private async answer(tag: ProbeTag, reply: Reply): Promise<Report> {
      const report = await this.probes.report(tag);
      if (report.status === 'error' || report.status === 'shutting_down') {
        reply.status(HttpStatus.SERVICE_UNAVAILABLE);
      }
      return report;
    }
  }

  // Some guards read the handler's metadata, and some the class's.
  const { prototype } = ProbesController;
  for (const route of ['live', 'ready', 'startup']) {
    const all = [Header('Cache-Control', 'no-store'), ...decorators];
    const descriptor = Object.getOwnPropertyDescriptor(prototype, route);
    Object.defineProperty(prototype, route, Reflect.decorate(all, prototype, route, descriptor));
  }
  return Reflect.decorate([...decorators], ProbesController) as Type;
}
