import { types } from 'node:util';
import { causeChain } from '../../classify/cause-chain.js';
import { marks } from '../../classify/errors.js';
import { guarded, isObject, isPlainObject } from '../../util/objects.js';
import { isDatabaseHandle } from './comparable.js';
import { hasHiddenFields } from './hidden-state.js';

export interface Copy {
  readonly value: unknown;
  /** About how much memory it takes. */
  readonly bytes: number;
}

const OBJECT_BYTES = 48;
const FIELD_BYTES = 16;
const MAX_CONSTANT_DEPTH = 2;

/** A stream, a file, a fetch response or an Observable, which no copy could stand for. */
function isLive(value: Record<PropertyKey, unknown>): boolean {
  const has = (method: string): boolean => typeof value[method] === 'function';
  return (
    Symbol.asyncIterator in value ||
    'bodyUsed' in value ||
    has('getStream') ||
    has('then') ||
    (has('subscribe') && has('pipe')) ||
    (has('next') && Symbol.iterator in value)
  );
}

/** A connection, a schema or a finished request that an entity or a response points to. */
function isEquipment(value: Record<PropertyKey, unknown>): boolean {
  return typeof value.emit === 'function' || isDatabaseHandle(value);
}

/** A constant, such as a member of an enum, which nobody can change and callers may compare by identity. */
function isConstant(value: unknown, depth = 0): boolean {
  if (!isObject(value)) return true;
  const isData =
    Object.prototype.toString.call(value) === '[object Object]' || Array.isArray(value);
  return (
    isData &&
    depth < MAX_CONSTANT_DEPTH &&
    Object.isFrozen(value) &&
    !hasHiddenFields(value) &&
    Object.values(value).every((field) => isConstant(field, depth + 1))
  );
}

/** A field such as `add = (item) => this.items.push(item)` would still change the original. */
function hasBoundMethod(value: object): boolean {
  return (
    !isPlainObject(value) &&
    !Array.isArray(value) &&
    Object.values(value).some(
      (field) => typeof field === 'function' && /^[^{]*=>.*\bthis\b/s.test(String(field)),
    )
  );
}

/** A whole copy of what has no fields to follow. */
function leafCopy(
  value: Record<PropertyKey, unknown>,
): { copy: unknown; bytes: number } | undefined {
  if (Buffer.isBuffer(value)) return { copy: Buffer.copyBytesFrom(value), bytes: value.length };
  if (types.isTypedArray(value)) return { copy: value.slice(), bytes: value.byteLength };
  if (types.isArrayBuffer(value)) return { copy: value.slice(0), bytes: value.byteLength };
  if (types.isRegExp(value)) return { copy: new RegExp(value), bytes: value.source.length };
  if (value instanceof URL) return { copy: new URL(value), bytes: value.href.length };
  if (value instanceof URLSearchParams)
    return { copy: new URLSearchParams(value), bytes: String(value).length };
  // A Mongoose document's fields lead to its schema and its connection.
  if (typeof value.$clone !== 'function') return undefined;
  return {
    copy: (value as { $clone(): unknown }).$clone(),
    bytes: 2 * JSON.stringify(value).length,
  };
}

function emptyLike(value: object): object {
  if (Array.isArray(value)) return new Array<unknown>(value.length);
  if (types.isDate(value)) return new Date(value.getTime());
  if (types.isMap(value)) return new Map();
  if (types.isSet(value)) return new Set();
  return types.isNativeError(value) ? new Error() : {};
}

/**
 * A deep copy with the same classes, which shares only functions, constants and connections with the
 * original. Throws, with the reason, if it would not be whole or would take more than `maxBytes`.
 */
export function copyOf(root: unknown, maxBytes = Infinity, sharesLive = false): Copy {
  const copies = new Map<object, unknown>();
  const unfilled: [from: object, to: object][] = [];
  let bytes = 0;

  const start = (value: Record<PropertyKey, unknown>): unknown => {
    const leaf = leafCopy(value);
    bytes += OBJECT_BYTES + (leaf?.bytes ?? 0);
    if (leaf) return leaf.copy;
    const isShared = isEquipment(value);
    if (isShared && value !== root && !isLive(value)) return value;
    if (isShared || isLive(value) || hasHiddenFields(value) || hasBoundMethod(value)) {
      // got keeps a response's parsed body on its stream.
      if (sharesLive && Object.hasOwn(value, 'body'))
        return Object.create(value, { body: { value: copy(value.body) } });
      if (sharesLive) return value;
      throw new Error(
        `it holds a ${guarded(() => value.constructor.name || (Reflect.get(value, Symbol.toStringTag) as string)) ?? 'value'} that cannot be copied`,
      );
    }
    const empty = emptyLike(value);
    // A constant is walked too, so that its size counts.
    unfilled.push([value, empty]);
    return isConstant(value) ? value : empty;
  };
  const copy = (value: unknown): unknown => {
    bytes += FIELD_BYTES + (typeof value === 'string' ? 2 * value.length : 0);
    if (isObject(value) && !copies.has(value)) copies.set(value, start(value));
    if (bytes > maxBytes) throw new Error(`it is larger than maxBytes (${maxBytes})`);
    return isObject(value) ? copies.get(value) : value;
  };

  const value = copy(root);
  for (const [from, to] of unfilled) {
    if (types.isMap(from))
      for (const [key, item] of from) (to as Map<unknown, unknown>).set(copy(key), copy(item));
    if (types.isSet(from)) for (const item of from) (to as Set<unknown>).add(copy(item));
    for (const key of Reflect.ownKeys(from)) {
      if (key === 'length' && Array.isArray(from)) continue;
      const { enumerable } = Object.getOwnPropertyDescriptor(from, key) ?? {};
      // A getter of the object's own may close over the original, so its value is taken.
      const field = copy(Reflect.get(from, key));
      if (enumerable && key !== '__proto__') Reflect.set(to, key, field);
      else
        Object.defineProperty(to, key, {
          value: field,
          enumerable,
          writable: true,
          configurable: true,
        });
    }
    // Last, so that no setter of the class runs.
    const prototype = Object.getPrototypeOf(from) as object | null;
    if (Object.getPrototypeOf(to) !== prototype) Object.setPrototypeOf(to, prototype);
  }
  return { value, bytes };
}

/** A copy that is classified as the original is. It shares the parts that cannot be copied. */
export function copyOfError(error: unknown): unknown {
  const { value } = guarded(() => copyOf(error, Infinity, true)) ?? { value: error };
  const copies = causeChain(value);
  for (const [index, link] of causeChain(error).entries()) {
    for (const marked of Object.values(marks))
      if (marked.has(link)) marked.add(copies[index] ?? link);
  }
  return value;
}
