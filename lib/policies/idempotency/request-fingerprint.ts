import { randomUUID } from 'node:crypto';
import { type Call, isAbortSignal, ResilienceConfigError, routeOf } from '../../contract/index.js';
import { callerOf } from '../../identity/caller.js';
import { credentialsOf, wholeCredentialsOf } from '../../identity/credentials.js';
import { namesDeliveryCounter, namesParty } from '../../identity/names.js';
import { refusePromise } from '../../support/options.js';
import { comparableArguments, isDatabaseHandle } from '../../support/values/comparable.js';
import { fingerprintOf } from '../../support/values/fingerprint.js';
import { isOpaque, UnreadableIdentity } from '../../support/values/readable.js';
import { isObject, isPlainObject } from '../../util/objects.js';
import type { IdempotentSettings } from './idempotency.options.js';

/** Both are stored, so how they are derived must never change. */
export interface Fingerprints {
  /** Of the request and its caller. */
  readonly fingerprint: string;
  /** As a record without a `caller` has it: of the request and its credentials alone. */
  readonly plainFingerprint: () => string;
}

interface Caller {
  readonly key: string;
  readonly isIdentified: boolean;
  /** The user has given a `scope` or a `tenant`, so that we need not go by every claim. */
  readonly saysWho: boolean;
}

/** A file whose bytes cannot be seen from here. A request or a socket is a stream, but no file. */
function isUpload(argument: unknown): boolean {
  if (!isObject(argument)) return false;
  const isConnection = ['headers', 'getPeer', 'remoteAddress'].some((name) => name in argument);
  const readers = [argument.read && argument.pipe, argument.getReader, argument.arrayBuffer];
  return !isConnection && readers.some((reader) => typeof reader === 'function');
}

function contentOf({ fingerprint }: IdempotentSettings, call: Call): unknown {
  const { target, args } = call;
  const route = routeOf(call);
  if (fingerprint === false) return undefined;
  if (fingerprint) {
    const content = fingerprint.apply(target, args as []);
    refusePromise(content, call.label, 'fingerprint');
    return content;
  }
  if (route) return [route.target, route.payload()];
  if (!args.some(isUpload)) return comparableArguments(args);
  throw new ResilienceConfigError(
    call.label,
    'it takes a stream or a Blob, so two calls cannot be compared. Give @Idempotent a `fingerprint`.',
  );
}

/** A webhook's sender may count its deliveries in the body. */
function withoutCounters(content: unknown): unknown {
  const [target, payload] = content as [string, { body?: unknown }];
  if (!isPlainObject(payload.body)) return content;
  const fields = Object.entries(payload.body).filter(
    ([name, value]) =>
      !(['number', 'boolean'].includes(typeof value) && namesDeliveryCounter(name)),
  );
  return [target, { ...payload, body: Object.fromEntries(fields) }];
}

function dataOf(value: unknown): unknown {
  if (isObject(value) && isDatabaseHandle(value)) return undefined;
  if (isOpaque(value) && !isAbortSignal(value))
    throw new UnreadableIdentity(`a ${value.constructor.name}`);
  return value;
}

function strictFingerprint(
  settings: IdempotentSettings,
  call: Call,
  { key, isIdentified, saysWho }: Caller,
  content: unknown,
): string {
  const route = routeOf(call);
  if (!route)
    return settings.fingerprint === false ? '' : fingerprintOf([content, undefined], dataOf);

  const isKeyAlone =
    settings.key && (settings.fingerprint === false || content === key || content === Number(key));
  const credentials = isIdentified || isKeyAlone ? undefined : credentialsOf(route);
  if (credentials !== undefined) {
    call.services.log.warnOnce(
      `${call.label} cannot tell whose idempotency key it has, so a caller whose credentials ` +
        'change gets KEY_REUSED. Set `scope: (request) => …` on @Idempotent or in forRoot()' +
        (settings.key ? ', or `fingerprint: false` if its `key` alone counts.' : '.'),
    );
  }
  const detail = (saysWho && isIdentified) || isKeyAlone ? 'tenant' : 'who';
  const inputs = isKeyAlone ? undefined : settings.inputs;
  // A sender that does not choose its key signs each delivery anew, in headers that we do not know.
  const own =
    inputs && settings.key
      ? {
          ...inputs,
          wholeRequest: false,
          headers: inputs.headers.filter(namesParty),
          addresses: [],
        }
      : inputs;
  const caller = callerOf(route, call, { detail, isIdentified, inputs: own });
  const request =
    settings.key && settings.fingerprint === undefined ? withoutCounters(content) : content;
  return fingerprintOf([request, credentials, ...(caller ? [caller] : [])], dataOf);
}

export function fingerprintsOf(
  settings: IdempotentSettings,
  call: Call,
  caller: Caller,
): Fingerprints {
  const route = routeOf(call);
  const content = contentOf(settings, call);
  const plainFingerprint = (): string => {
    if (!route && settings.fingerprint === false) return '';
    return fingerprintOf([
      content,
      route && !caller.isIdentified ? wholeCredentialsOf(route) : undefined,
    ]);
  };
  try {
    return {
      fingerprint: strictFingerprint(settings, call, caller, content),
      plainFingerprint,
    };
  } catch (error) {
    if (!(error instanceof UnreadableIdentity)) throw error;
    call.services.log.warnOnce(
      `${call.label} runs once for each key, and its duplicates get KEY_REUSED. ${error.message} ` +
        'Give it a toJSON(), or give @Idempotent a `fingerprint` and a `scope`.',
    );
    return { fingerprint: fingerprintOf(randomUUID()), plainFingerprint };
  }
}
