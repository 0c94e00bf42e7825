import type { Invocation } from '../core/call.js';
import { credentialsOf, scopeOf } from '../core/caller.js';
import { comparableArguments } from '../core/comparable.js';
import { ResilienceConfigError } from '../core/errors.js';
import { fingerprintOf } from '../core/fingerprint.js';
import { isObject } from '../core/types.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';

/** Both hashes are stored, so how they are derived must never change. */
export interface KeyIdentity {
  readonly key: string;
  readonly fingerprint: string;
}

const PRINTABLE_KEY = /^[\x20-\x7e]{1,255}$/;
const QUOTED_KEY = /^"((?:[^"\\]|\\["\\])*)"$/;

/** The header's value is a structured-field string (the IETF draft) or bare (Stripe). */
export function parseKeyHeader(header: string): string | undefined {
  const text = header.trim();
  const key = text.startsWith('"') ? QUOTED_KEY.exec(text)?.[1]?.replace(/\\(.)/g, '$1') : text;
  return key !== undefined && PRINTABLE_KEY.test(key) ? key : undefined;
}

function callersKey(settings: IdempotentSettings, invocation: Invocation): string | undefined {
  const { name } = settings;
  if (!settings.key) {
    const header = invocation.route?.header('idempotency-key');
    const key = header === undefined ? undefined : parseKeyHeader(header);
    if (header !== undefined && key === undefined) throw new IdempotencyError('KEY_INVALID', name);
    return key;
  }
  const key = settings.key.apply(invocation.target, invocation.args as []);
  if (key === undefined || key === null || key === '') return undefined;
  if (typeof key === 'string') return key;
  if (typeof key === 'bigint' || (typeof key === 'number' && Number.isFinite(key))) {
    return String(key);
  }
  throw new IdempotencyError('KEY_INVALID', name, '`key` must return a string or a number');
}

/** A file whose bytes cannot be seen from here. A request or a socket is a stream, but no file. */
function isUpload(argument: unknown): boolean {
  if (!isObject(argument)) return false;
  const isConnection = ['headers', 'getPeer', 'remoteAddress'].some((name) => name in argument);
  const readers = [argument.read && argument.pipe, argument.getReader, argument.arrayBuffer];
  return !isConnection && readers.some((reader) => typeof reader === 'function');
}

function requestContent(settings: IdempotentSettings, invocation: Invocation): unknown {
  const { fingerprint } = settings;
  const { route, target, args } = invocation;
  if (fingerprint) return fingerprint.apply(target, args as []);
  if (route) return [route.target, route.payload()];
  if (args.some(isUpload)) {
    throw new ResilienceConfigError(
      invocation.site.label,
      'it takes a stream or a Blob, so two calls cannot be compared. Give @Idempotent a `fingerprint`.',
    );
  }
  return comparableArguments(args);
}

/** Nothing for a call that has no key and needs none. */
export function identify(
  settings: IdempotentSettings,
  invocation: Invocation,
): KeyIdentity | undefined {
  const { name } = settings;
  const { route, site } = invocation;
  const key = callersKey(settings, invocation);
  if (key === undefined) {
    if (!settings.key && !invocation.inbound) {
      site.host.log.warnOnce(
        `${site.label} was called outside a request, so it has no Idempotency-Key and is not ` +
          'protected. If a request did call it, import ResilienceModule.forRoot().',
      );
    }
    // Only the call that answers a request has its header.
    const required = settings.key ? settings.required !== false : route && settings.required;
    if (required) throw new IdempotencyError('KEY_REQUIRED', name);
    return undefined;
  }

  const scope = route && scopeOf(route, settings.scope);
  const credentials = route && scope === undefined ? credentialsOf(route) : undefined;
  if (credentials !== undefined) {
    site.host.log.warnOnce(
      `${site.label} cannot tell whose idempotency key it has, so a caller whose credentials ` +
        `change gets KEY_REUSED. Set \`scope: (request) => …\` on @Idempotent or in forRoot().`,
    );
  }
  const checked = settings.fingerprint !== false;
  const content = checked ? requestContent(settings, invocation) : undefined;
  if (isObject(content) && typeof content.then === 'function') {
    throw new ResilienceConfigError(site.label, '`fingerprint` must answer synchronously.');
  }
  return {
    key: fingerprintOf([name, scope ?? null, key]),
    fingerprint: checked || route ? fingerprintOf([content, credentials]) : '',
  };
}
