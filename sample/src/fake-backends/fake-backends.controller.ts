import { readFile } from 'node:fs/promises';
import {
  BadRequestException,
  Controller,
  Get,
  Header,
  Param,
  Put,
  Redirect,
  UseGuards,
} from '@nestjs/common';
import type { BackendName } from '../backends/backend-urls.js';
import { OperatorGuard } from '../operations/operator.guard.js';
import { FakeBackendsService } from './fake-backends.service.js';
import type { Charge } from './fake-gateway.js';
import { type Mode, MODES } from './fake-server.js';

// This finds it from dist too, where tsc copies no HTML.
const PAGE = new URL('../../src/fake-backends/switches.html', import.meta.url);

function oneOf<T extends string>(what: string, choices: readonly T[], given: string): T {
  const choice = choices.find((it) => it === given.toLowerCase());
  if (!choice) throw new BadRequestException(`The ${what} must be one of: ${choices.join(', ')}`);
  return choice;
}

@Controller()
@UseGuards(OperatorGuard)
export class FakeBackendsController {
  constructor(private readonly backends: FakeBackendsService) {}

  @Get()
  @Redirect('switches')
  start(): void {}

  @Get('switches')
  @Header('Content-Security-Policy', "frame-ancestors 'none'")
  page(): Promise<string> {
    return readFile(PAGE, 'utf8');
  }

  @Get('backends')
  list(): { name: string; mode: Mode; requests: number; url: string }[] {
    const servers = Object.entries(this.backends.servers);
    return servers.map(([name, { mode, requests, url }]) => ({ name, mode, requests, url }));
  }

  @Get('backends/gateway/charges')
  charges(): Charge[] {
    return this.backends.gateway.ledger;
  }

  /** PUT, because a browser does not let another site's page send one. */
  @Put('backends/:name/:mode')
  set(@Param('name') name: string, @Param('mode') mode: string): { name: string; mode: Mode } {
    const { servers } = this.backends;
    const backend = oneOf('backend', Object.keys(servers) as BackendName[], name);
    servers[backend].become(oneOf('mode', MODES, mode));
    return { name: backend, mode: servers[backend].mode };
  }
}
