import type { ServerResponse } from 'node:http';
import { HttpException } from '@nestjs/common';
import { cancelled, ResilienceTimeoutError } from '../../../classify/errors.js';
import { asSeenBy, Client } from '../../../context/client.js';
import { currentInbound } from '../../../context/current-call.js';
import { backgroundTimer, MAX_TIMER_MS, now } from '../../../core/clock.js';
import type { HttpRequest } from './request-payload.js';

const CLIENT_CLOSED_REQUEST = 499;

/** An `HttpException`, so that Nest does not log a client's leaving as our failure. */
function clientLeft(): HttpException {
  const error = new HttpException('The client closed the connection', CLIENT_CLOSED_REQUEST);
  return cancelled(Object.assign(error, { name: 'AbortError' }));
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

/** When the client's time is up; `Infinity` if it sent none, or if the request is no read. */
export function clientDeadline(request: HttpRequest): number {
  const timeoutMs = isRead(request) ? clientTimeoutMs(request) : Infinity;
  return timeoutMs === Infinity ? Infinity : now() + timeoutMs;
}

/**
 * Shared work may carry the error to the exception filter of a route that has no decorator. That
 * filter asks for the answer in its own request's async context, which tells the two apart.
 */
function answeredForEach(error: HttpException): HttpException {
  const seenHere = (): HttpException => {
    const inbound = currentInbound();
    return (inbound ? asSeenBy(inbound.client, error) : error) as HttpException;
  };
  const { prototype } = HttpException;
  return Object.defineProperties(error, {
    getStatus: { value: () => prototype.getStatus.call(seenHere()) },
    getResponse: { value: () => prototype.getResponse.call(seenHere()) },
  });
}

/** Follows a read's client, and calls `onAnswered` once the response is complete. */
export function watchClient(
  request: HttpRequest,
  response: ServerResponse,
  deadline: number,
  onAnswered: () => void,
): Client | undefined {
  if (!isRead(request)) {
    response.on('close', () => {
      if (response.writableEnded) onAnswered();
    });
    return undefined;
  }

  const client = new Client(deadline, (cause) =>
    answeredForEach(
      cause === 'disconnect'
        ? clientLeft()
        : new ResilienceTimeoutError('request', clientTimeoutMs(request), true),
    ),
  );
  let timer: NodeJS.Timeout | undefined;
  const closed = (): void => {
    clearTimeout(timer);
    if (response.writableEnded) onAnswered();
    else client.cancel('disconnect');
  };
  const checkDeadline = (): void => {
    const leftMs = deadline - now();
    if (response.writableEnded) onAnswered();
    else if (leftMs > 0) timer = backgroundTimer(Math.ceil(leftMs), checkDeadline);
    // The deadline is for the answer to begin. A stream then runs for as long as its client stays.
    else if (response.headersSent) client.liftDeadline();
    else client.cancel('deadline');
  };

  if (response.destroyed) {
    closed();
    return client;
  }
  response.on('close', closed);
  if (deadline !== Infinity) checkDeadline();
  return client;
}
