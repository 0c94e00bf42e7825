import { subscribe } from 'node:diagnostics_channel';
import { errorMonitor } from 'node:events';
import type { ClientRequest } from 'node:http';
import { isUncertain } from '../classify/classify.js';
import { scopes } from '../core/scope.js';
import { processWide } from '../util/process-wide.js';
import type { Doubt } from './doubt.js';
import { operationAround } from './operation.js';

interface Write {
  /** Its method and address. */
  readonly target: string;
  readonly doubts: readonly Doubt[];
}

interface UndiciRequest {
  readonly method: string;
  readonly origin: unknown;
  readonly path: string;
}

interface Exchange {
  readonly request: object;
  readonly response: { readonly statusCode?: number };
}

const READS = ['GET', 'HEAD', 'OPTIONS'];
const MAX_TARGETS = 100;

const writes = new WeakMap<object, Write>();
/** For each idempotent call, the targets of its writes that may have taken effect unseen. */
const lostWrites = new WeakMap<Doubt, Set<string>>();

function begin(request: object, method: string, address: string): boolean {
  const operation = operationAround(scopes.getStore());
  if (!operation || READS.includes(method)) return false;
  const target = `${method} ${address}`;
  const doubts = operation.doubt ? [...operation.watchers, operation.doubt] : operation.watchers;
  for (const doubt of doubts) if (lostWrites.get(doubt)?.has(target)) doubt.raise();
  writes.set(request, { target, doubts });
  return doubts.length > 0;
}

function failed(request: object, error: unknown): void {
  const write = writes.get(request);
  if (!write || !isUncertain(error)) return;
  for (const doubt of write.doubts) {
    const lost = lostWrites.get(doubt) ?? new Set();
    if (lost.size < MAX_TARGETS) lostWrites.set(doubt, lost.add(write.target));
    else doubt.raise();
  }
}

function answered({ request, response: { statusCode = 0 } }: Exchange): void {
  if (statusCode >= 500) failed(request, { statusCode });
}

function listen(): true {
  const on = (channel: string, listener: (message: never) => void): void => {
    subscribe(channel, listener as (message: unknown) => void);
  };
  on('http.client.request.start', ({ request }: { request: ClientRequest }) => {
    if (!begin(request, request.method, request.host + request.path)) return;
    request.once(errorMonitor, (error) => {
      failed(request, error);
    });
  });
  on('undici:request:create', ({ request }: { request: UndiciRequest }) => {
    begin(request, request.method, String(request.origin) + request.path);
  });
  on('undici:request:error', ({ request, error }: { request: object; error: unknown }) => {
    failed(request, error);
  });
  on('http.client.response.finish', answered);
  on('undici:request:headers', answered);
  return true;
}

/**
 * An SDK that retries by itself reports only its last answer, so a 429 may hide a charge whose reply
 * was lost. Node shows each HTTP request: a write that is sent again after that leaves its call in doubt.
 */
export function watchForResentWrites(): void {
  processWide('resent-writes', listen);
}
