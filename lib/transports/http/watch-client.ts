import type { ServerResponse } from 'node:http';
import { HttpException } from '@nestjs/common';
import { backgroundTimer, MAX_TIMER_MS, now } from '../../core/clock.js';
import { ResilienceTimeoutError } from '../../core/errors.js';
import type { Scope } from '../../core/scope.js';
import type { HttpRequest } from './request-payload.js';

const CLIENT_CLOSED_REQUEST = 499;

/** An `HttpException`, so that Nest does not log a client's leaving as our failure. */
function clientLeft(): Error {
  const error = new HttpException('The client closed the connection', CLIENT_CLOSED_REQUEST);
  return Object.assign(error, { name: 'AbortError' });
}

/** A write is never cut short for the client's sake: half of one is worse than a late one. */
function isRead({ method }: HttpRequest): boolean {
  return method === 'GET' || method === 'HEAD';
}

/** `Infinity` for a value that is no usable number of milliseconds. Envoy's 0 means none. */
export function parseTimeoutHeader(value: unknown): number {
  const ms = typeof value === 'string' && /^\s*\d+(\.\d+)?\s*$/.test(value) ? Number(value) : 0;
  return ms > 0 && ms <= MAX_TIMER_MS ? ms : Infinity;
}

function clientTimeoutMs({ headers }: HttpRequest): number {
  return Math.min(
    parseTimeoutHeader(headers['x-request-timeout-ms']),
    parseTimeoutHeader(headers['x-envoy-expected-rq-timeout-ms']),
  );
}

function deadlinePassed(request: HttpRequest): Error {
  return new ResilienceTimeoutError('request', clientTimeoutMs(request), true);
}

export function clientDeadline(request: HttpRequest): number {
  const timeoutMs = isRead(request) ? clientTimeoutMs(request) : Infinity;
  return timeoutMs === Infinity ? Infinity : now() + timeoutMs;
}

/** Cancels a read when its client leaves or its deadline passes, and ends it once it is answered. */
export function watchClient(scope: Scope, request: HttpRequest, response: ServerResponse): void {
  let timer: NodeJS.Timeout | undefined;
  const closed = (): void => {
    clearTimeout(timer);
    if (response.writableEnded) scope.end();
    else if (isRead(request)) scope.cancel({ reason: clientLeft() });
  };
  const checkDeadline = (): void => {
    const leftMs = scope.ownDeadline - now();
    if (response.writableEnded) scope.end();
    else if (leftMs > 0) timer = backgroundTimer(Math.ceil(leftMs), checkDeadline);
    // The deadline is for the answer to begin. A stream then runs for as long as its client stays.
    else if (response.headersSent) scope.ownDeadline = Infinity;
    else scope.cancel({ reason: deadlinePassed(request) });
  };

  if (response.writableEnded || response.destroyed) {
    closed();
    return;
  }
  response.on('close', closed);
  if (scope.ownDeadline !== Infinity) checkDeadline();
}
