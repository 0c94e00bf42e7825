import type { IncomingHttpHeaders } from 'node:http';
import {
  applyDecorators,
  BadRequestException,
  Controller,
  ForbiddenException,
  Get,
  Inject,
  NotFoundException,
  Post,
  Req,
  Res,
  SetMetadata,
  type Type,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { ResilienceConfigError } from '../classify/errors.js';
import { CRITICAL } from '../nest/transports/http/route-priorities.js';
import type { LiveChanges } from '../pipeline/live-changes.js';
import type { Breaker } from '../policies/circuit-breaker/breaker.js';
import { circuitBreaker } from '../policies/circuit-breaker/definition.js';
import type { DashboardSettings } from './dashboard.options.js';
import { overview } from './overview.js';
import { CONTENT_SECURITY_POLICY, PAGE } from './page.js';
import { Recorder } from './recorder.js';
import { isCrossOrigin } from './same-origin.js';

interface Request {
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
}

const HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy': CONTENT_SECURITY_POLICY,
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
};

function queryOf({ url }: Request): URLSearchParams {
  return new URLSearchParams(/\?.*/.exec(url)?.[0]);
}

function refuseCrossOrigin({ headers }: Request): void {
  if (isCrossOrigin(headers)) throw new ForbiddenException('Cross-site requests are refused.');
}

/**
 * The routes read the request and write the response themselves, so that the application's body
 * parsers, pipes and response envelopes make no difference to the page.
 */
export function dashboardController(settings: DashboardSettings): Type {
  const { decorators } = settings;
  // It is needed most when the service is overloaded.
  const route = applyDecorators(SetMetadata(CRITICAL, true), ...decorators);

  @applyDecorators(...decorators)
  @Controller({ path: settings.path, version: VERSION_NEUTRAL })
  @UseGuards(...settings.guard)
  @SetMetadata('swagger/apiExcludeController', [true])
  class ResilienceDashboardController {
    constructor(
      @Inject(Recorder) private readonly recorder: Recorder,
      @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    ) {}

    @route
    @Get()
    page(@Res() response: unknown): void {
      this.send(response, 'text/html', PAGE);
    }

    @route
    @Get('state')
    state(@Req() request: Request, @Res() response: unknown): void {
      refuseCrossOrigin(request);
      const filter = queryOf(request).get('filter') ?? '';
      this.sendJson(response, overview(this.recorder, settings.actions, filter));
    }

    @route
    @Post('trip')
    trip(@Req() request: Request, @Res() response: unknown): void {
      const breaker = this.breakerToChange(request);
      breaker.trip();
      this.sendJson(response, { state: breaker.state });
    }

    @route
    @Post('reset')
    reset(@Req() request: Request, @Res() response: unknown): void {
      const breaker = this.breakerToChange(request);
      breaker.reset();
      this.sendJson(response, { state: breaker.state });
    }

    @route
    @Post('apply')
    apply(@Req() request: Request, @Res() response: unknown): void {
      this.change(request, response, (changes, query) => {
        const timeout = {
          attempt: query.get('attempt') ?? '',
          total: query.get('total') ?? undefined,
        };
        changes.update(query.get('target') ?? '', { timeout });
      });
    }

    @route
    @Post('undo')
    undo(@Req() request: Request, @Res() response: unknown): void {
      this.change(request, response, (changes, query) => {
        changes.undo(query.get('target') ?? '');
      });
    }

    private change(
      request: Request,
      response: unknown,
      change: (changes: LiveChanges, query: URLSearchParams) => void,
    ): void {
      this.permit(request);
      try {
        change(this.recorder.runtime.changes, queryOf(request));
      } catch (error) {
        throw error instanceof ResilienceConfigError
          ? new BadRequestException(error.message)
          : error;
      }
      this.sendJson(response, {});
    }

    private permit(request: Request): void {
      if (!settings.actions) {
        throw new ForbiddenException('The dashboard is read-only. Enable its `actions` option.');
      }
      refuseCrossOrigin(request);
      // No form can send this, even from a browser that does not say where the form is.
      if (request.headers['x-requested-with'] === undefined) {
        throw new ForbiddenException('An action needs an X-Requested-With header.');
      }
    }

    private breakerToChange(request: Request): Breaker {
      this.permit(request);
      const query = queryOf(request);
      const breaker = this.recorder.runtime.states
        .of(circuitBreaker)
        .find(({ identity }) => identity.policy === query.get('breaker'))
        ?.all()
        .find(({ identity }) => (identity.partition ?? null) === query.get('partition'));
      if (!breaker) throw new NotFoundException('No breaker has this name and partition.');
      return breaker;
    }

    private sendJson(response: unknown, body: object): void {
      this.send(response, 'application/json', JSON.stringify(body));
    }

    private send(response: unknown, type: string, body: string): void {
      const { httpAdapter } = this.adapterHost;
      const headers = { ...HEADERS, 'Content-Type': `${type}; charset=utf-8` };
      for (const [name, value] of Object.entries(headers)) {
        httpAdapter.setHeader(response, name, value);
      }
      httpAdapter.reply(response, body, 200);
    }
  }

  return ResilienceDashboardController;
}
