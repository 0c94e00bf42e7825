import {
  type Call,
  hasTenants,
  providerOf,
  requestOf,
  ResilienceConfigError,
  routeOf,
  tenantOf,
} from '../../contract/index.js';
import { scopeOf } from '../../identity/credentials.js';
import { parseKeyHeader, parseWholeKeyHeader } from '../../support/key-header.js';
import { fingerprintOf } from '../../support/values/fingerprint.js';
import { readable } from '../../support/values/readable.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotentSettings, PreviousKeys } from './idempotency.options.js';
import { JobIdentity } from './job-identity.js';
import { type Fingerprints, fingerprintsOf } from './request-fingerprint.js';

/** Where one call's record is, under one way of naming keys. */
export interface Address extends Fingerprints {
  /** It is stored, so how it is derived must never change. */
  readonly key: string;
  readonly parts: KeyParts;
}

/** Where the record would be if the first call came before a change of settings. */
export interface EarlierAddress extends Address {
  /** All tenants had this key in common. */
  readonly isShared: boolean;
  /** The user has not said that what is found there may be replayed. */
  readonly isAssumed: boolean;
  /** Every job with this id had this key in common. */
  readonly isOfAnyJob?: boolean;
}

/** What tells one key from another within a namespace. */
export interface KeyParts {
  readonly key: string;
  readonly scope?: unknown;
  readonly tenant?: string;
  readonly instance?: string;
}

export function hashOfKey(name: string, { key, scope, tenant, instance }: KeyParts): string {
  const owners = (tenant ?? instance) === undefined ? [] : [{ tenant, instance }];
  return fingerprintOf([name, scope ?? null, key, ...owners], readable);
}

export interface KeyIdentity extends Address {
  readonly earlier: readonly EarlierAddress[];
  readonly job?: JobIdentity;
}

function callersKey(
  settings: IdempotentSettings,
  call: Call,
  job: JobIdentity | undefined,
): string | undefined {
  const { name } = settings;
  if (!settings.key) {
    const header = routeOf(call)?.header('idempotency-key');
    const key = header === undefined ? undefined : parseKeyHeader(header);
    if (header !== undefined && key === undefined) throw new IdempotencyError('KEY_INVALID', name);
    return key;
  }
  const key = settings.key.apply(call.target, (job?.watched(call.args) ?? call.args) as []);
  if (key === undefined || key === null || key === '') return undefined;
  if (typeof key === 'string') return key;
  if (typeof key === 'bigint' || (typeof key === 'number' && Number.isFinite(key))) {
    return String(key);
  }
  throw new IdempotencyError('KEY_INVALID', name, '`key` must return a string or a number');
}

function instanceToken(call: Call): string {
  const provider = providerOf(call);
  if (provider) return provider.token;
  const problem = '`perInstance` goes by the injection token, and this instance is no provider.';
  throw new ResilienceConfigError(call.label, problem);
}

function addressOf(
  settings: IdempotentSettings,
  call: Call,
  key: string,
  naming: PreviousKeys,
): Address {
  const route = routeOf(call);
  const { name = settings.name, scope: scopeFunction = settings.scope } = naming;
  const { perInstance = settings.perInstance } = naming;
  const scope = route && scopeOf(route, scopeFunction === 'default' ? undefined : scopeFunction);
  const tenant = naming.tenant === false ? undefined : tenantOf(call);
  const instance = perInstance ? instanceToken(call) : undefined;
  const parts = { key, scope, tenant, instance };
  const hasOwnScope = typeof scopeFunction === 'function';
  const saysWho = hasOwnScope || (naming.tenant !== false && hasTenants(call));
  const hash = hashOfKey(name, parts);
  const caller = { key, isIdentified: scope !== undefined, saysWho };
  const { fingerprint, plainFingerprint } = fingerprintsOf(settings, call, caller);
  return { key: hash, parts, fingerprint, plainFingerprint };
}

/** Nothing for a call that has no key and needs none. */
export function identify(settings: IdempotentSettings, call: Call): KeyIdentity | undefined {
  const route = routeOf(call);
  const job = JobIdentity.of(call, settings.name);
  const key = callersKey(settings, call, job);
  if (key === undefined) {
    if (!settings.key && !requestOf(call)) {
      call.services.log.warnOnce(
        `${call.label} was called outside a request, so it has no Idempotency-Key and is not ` +
          'protected. If a request did call it, import ResilienceModule.forRoot().',
      );
    }
    // Only the call that answers a request has its header.
    const required = settings.key ? settings.required !== false : route && settings.required;
    if (required) throw new IdempotencyError('KEY_REQUIRED', settings.name);
    return undefined;
  }

  const plain = addressOf(settings, call, key, {});
  // After `obliterate()`, or on a new Redis, the ids start again from 1.
  const isCounted = job?.isCountedIn(key) === true;
  const address = isCounted
    ? { ...plain, key: hashOfKey(settings.name, { ...plain.parts, key: `${key} ${job.mark}` }) }
    : plain;
  // Until the user says otherwise, `tenant` may have been turned on while keys were live.
  const isAssumed = settings.previous === undefined;
  const hasTenant = tenantOf(call) !== undefined;
  const previous = settings.previous ?? (hasTenant ? [{ tenant: false } as const] : []);
  const earlier: EarlierAddress[] = previous.map((naming) => ({
    ...addressOf(settings, call, key, naming),
    isShared: naming.tenant === false || naming.perInstance === false,
    isAssumed,
  }));
  // Records of format 1 may have a header that was sent twice as one long key.
  const whole = settings.key ? key : parseWholeKeyHeader(route?.header('idempotency-key') ?? '');
  if (whole !== undefined && whole !== key) {
    earlier.push({
      ...addressOf(settings, call, whole, {}),
      isShared: false,
      isAssumed: false,
    });
  }
  if (isCounted) earlier.unshift({ ...plain, isShared: false, isAssumed: false });
  const { parts, fingerprint, plainFingerprint } = address;
  const others = earlier.length > 0 ? besides(address, earlier, isCounted) : earlier;
  return { key: address.key, parts, fingerprint, plainFingerprint, earlier: others, job };
}

/** Each address once, and none that is the call's own. */
function besides(own: Address, earlier: EarlierAddress[], isOfAnyJob: boolean): EarlierAddress[] {
  const others = new Map(earlier.map((it) => [it.key, { ...it, isOfAnyJob }]));
  others.delete(own.key);
  return [...others.values()];
}
