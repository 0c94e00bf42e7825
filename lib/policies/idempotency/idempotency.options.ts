import * as v from 'valibot';
import type {
  Duration,
  HandlerInputs,
  Numeric,
  ScopeFunction,
  UserValue,
} from '../../contract/index.js';
import {
  callback,
  duration,
  durationOrZero,
  either,
  flag,
  longDuration,
  name,
  oneOf,
  options,
  parsed,
  toNumber,
  wholeNumber,
} from '../../support/options.js';
import { isObject } from '../../util/objects.js';
import type { IdempotencyStore } from './idempotency-store.js';

export type ResultClass = abstract new (...args: never[]) => unknown;

/** How keys were named before a change. What is left out is as it is now. */
export interface PreviousKeys {
  /** The earlier namespace. Default: the present one. */
  name?: string;
  /** The earlier `scope`, or `'default'` if there was none. Default: the present one. */
  scope?: ScopeFunction | 'default';
  /** `false` if the module had no `tenant`. Default: as now. */
  tenant?: false;
  /** `false` if the instances shared their keys. Default: as now. */
  perInstance?: false;
}

interface CommonOptions {
  /** Earlier settings, whose keys still count. Default: keys from before `tenant` are refused. */
  previous?: readonly PreviousKeys[];
  /** Whether each instance of the class has its own keys. Default: several instances fail boot. */
  perInstance?: boolean;
  /** Whether a call without a key is refused. Default: false for the header, true with `key`. */
  required?: boolean;
  /** Whose key it is, on routes. Default: the module's `scope`, else the id of `request.user`. */
  scope?: ScopeFunction;
  /** What must match when a key comes again. Default: method, URL and body; else the arguments. */
  fingerprint?: ((...args: UserValue[]) => unknown) | false;
  /** How long a result is kept, with a unit. Default: `'24h'`. */
  ttl?: string;
  /** How long a claim outlives a dead owner. A live one renews it. Default: `'30s'`. */
  lease?: Duration;
  /** How long a duplicate waits for the result. Default: 0 on routes, `'30s'` elsewhere. */
  wait?: Duration;
  /** What to do when nobody knows whether the work happened. Default: `'rerun'`. */
  onUnknown?: 'rerun' | 'refuse';
  /** Which failures may have had an effect. Default, also for `undefined`: all without evidence. */
  unknownIf?: (error: UserValue) => boolean | undefined;
  /** Which failures are final, and replayed. Default: a permanent `HttpException`; none on a route with `key`. */
  storeIf?: (error: UserValue) => boolean;
  /** The classes that a result may hold, so that another process can replay it. Default: none. */
  types?: readonly ResultClass[];
  /** How long the store may take to answer, or to open a transaction. Default: `'1s'`. */
  storeTimeout?: Duration;
  /** The largest result that is kept for replay, in bytes. Default: 1,048,576. */
  maxResultBytes?: Numeric;
}

export interface IdempotentOptions extends CommonOptions {
  /** Names the operation. Default on a route: the `Idempotency-Key` header. Else required. */
  key?: (...args: UserValue[]) => string | number | bigint | null | undefined;
  /** The namespace of its keys. Set it, so that they survive a rename. Default: `Class.method`. */
  name?: string;
  /** Runs each attempt in a transaction of the store, which the record commits with. Default: false. */
  transactional?: boolean;
}

export interface IdempotencyModuleOptions extends CommonOptions {
  /** Default: a `MemoryIdempotencyStore`, except in production, where it must be given. */
  store?: IdempotencyStore;
  /** Encrypts records and steps. Each key is 32 bytes in base64; the first writes. Default: none. */
  encryption?: { keys: readonly (string | undefined)[] | string | undefined };
}

const STORE_METHODS = ['claim', 'renew', 'complete', 'release'];

const store = parsed(`a store, with the methods ${STORE_METHODS.join(', ')}`, (input) =>
  isObject(input) && STORE_METHODS.every((method) => typeof input[method] === 'function')
    ? (input as unknown as IdempotencyStore)
    : undefined,
);

export const classList = parsed('a list of classes', (input) =>
  Array.isArray(input) && input.every((type) => typeof type === 'function' && 'prototype' in type)
    ? (input as ResultClass[])
    : undefined,
);

// Other libraries read a bare ttl as seconds, and a guess either way loses records.
const ttl = either(
  (input) => Number.isNaN(toNumber(input)),
  longDuration,
  parsed<number>(`a duration with a unit, such as '24h'`, () => undefined),
);

const no = parsed('false', (input) => (input === false ? input : undefined));

const previousKeys = options({
  name: v.optional(name),
  scope: v.optional(
    either((input) => input === 'default', v.literal('default'), callback<ScopeFunction>()),
  ),
  tenant: v.optional(no),
  perInstance: v.optional(no),
});

const common = {
  previous: v.optional(
    v.pipe(v.array(previousKeys, 'must be a list'), v.maxLength(4, 'must be at most 4 long')),
  ),
  perInstance: v.optional(flag),
  required: v.optional(flag),
  scope: v.optional(callback<ScopeFunction>()),
  fingerprint: v.optional(
    either(
      (input) => input === false,
      v.literal(false),
      callback<(...args: unknown[]) => unknown>(),
    ),
  ),
  ttl: v.optional(ttl, '24h'),
  lease: v.optional(duration, '30s'),
  wait: v.optional(durationOrZero),
  onUnknown: v.optional(oneOf('rerun', 'refuse'), 'rerun'),
  unknownIf: v.optional(callback<(error: unknown) => unknown>()),
  storeIf: v.optional(callback<(error: unknown) => unknown>()),
  types: v.optional(classList, []),
  storeTimeout: v.optional(duration, '1s'),
  maxResultBytes: v.optional(wholeNumber(1, 256 * 2 ** 20), 2 ** 20),
};

export const idempotentSchema = options({
  ...common,
  key: v.optional(callback<(...args: unknown[]) => unknown>()),
  name: v.optional(name),
  transactional: v.optional(flag, false),
});

const KEY = /^[\w+/-]{43}=?$/;

function keysIn(input: unknown): unknown[] {
  const keys: unknown = isObject(input) ? input.keys : undefined;
  const list: unknown = typeof keys === 'string' ? keys.split(',') : keys;
  return Array.isArray(list)
    ? list.map((key: unknown) => typeof key === 'string' && key.trim())
    : [];
}

// Worded so that the value is not printed.
export const encryptionSchema = v.pipe(
  v.custom(
    (input) => keysIn(input).length > 0 && keysIn(input).every((key) => KEY.test(String(key))),
    'takes { keys: […] }, each of them 32 bytes in base64, as from `openssl rand -base64 32`',
  ),
  v.transform(
    (input) => keysIn(input).map((key) => Buffer.from(String(key), 'base64')) as [Buffer],
  ),
);

export const idempotencyModuleSchema = options({
  ...common,
  store: v.optional(store),
  encryption: v.optional(encryptionSchema),
});

export type IdempotentSettings = v.InferOutput<typeof idempotentSchema> & {
  readonly name: string;
  /** Whether the user gave that name. */
  readonly isNamed: boolean;
  /** Set on a route or resolver. */
  readonly inputs?: HandlerInputs;
  readonly store: IdempotencyStore;
  /** Set on an HTTP route. `handlerSends`: it took `@Res()`, so what it returns is not its answer. */
  readonly http?: { readonly handlerSends: boolean };
};
