import { types } from 'node:util';
import { isPlainObject } from '../../util/objects.js';
import type { ClassRegistry } from './class-registry.js';
import type { ResultClass } from './idempotency.options.js';

/**
 * A value as JSON: text, finite numbers, booleans and null stand for themselves, and everything
 * else is an array that starts with a tag. Objects are numbered in the order they are met, and
 * `['ref', n]` points back to one. This is a stored format: tags may be added, never changed.
 */
export type Encoded = string | number | boolean | null | [string, ...unknown[]];

type Fields = [string, Encoded][];

const AS_FIELD = { writable: true, enumerable: true, configurable: true };

/** A field may be named `constructor` too, so only a class that has this prototype will do. */
function classOf(value: object): ResultClass {
  const prototype = Object.getPrototypeOf(value) as object;
  const candidates: unknown[] = [value.constructor, prototype.constructor];
  const type = candidates.find((it) => typeof it === 'function' && it.prototype === prototype);
  if (!type) throw new Error('it holds an object whose prototype belongs to no class');
  return type as ResultClass;
}

export function encodeValue(root: unknown, registry: ClassRegistry): Encoded {
  const seen = new Map<object, number>();

  const fieldsOf = (value: object, keys = Object.keys(value)): Fields =>
    keys.map((key) => [key, encode(Reflect.get(value, key), value)]);

  const encodeInstance = (value: object): Encoded => {
    const name = registry.nameOf(classOf(value));
    if (!types.isNativeError(value)) return ['object', name, fieldsOf(value)];
    // A cause may hold sockets and credentials.
    const keys = Object.keys(value).filter((key) => key !== 'cause' && key !== 'options');
    return ['error', name, value.message, fieldsOf(value, keys)];
  };

  const encodeContainer = (value: object): Encoded | undefined => {
    if (Array.isArray(value)) return ['array', Array.from(value, (item) => encode(item))];
    if (types.isDate(value)) return ['date', encode(value.getTime())];
    if (types.isSet(value)) return ['set', [...value].map((item) => encode(item))];
    if (!types.isMap(value)) return undefined;
    return ['map', [...value].map((pair) => pair.map((item) => encode(item)))];
  };

  const encodeObject = (value: object): Encoded => {
    const container = encodeContainer(value);
    if (container) {
      // A built-in of any realm extends Object alone. A fake timer's date names Date as its class.
      if (isPlainObject(value.constructor.prototype)) return container;
      const keys = Object.keys(value).filter((key) => !/^\d+$/.test(key));
      return ['subclass', registry.nameOf(classOf(value)), container, fieldsOf(value, keys)];
    }
    if (Buffer.isBuffer(value)) return ['buffer', value.toString('base64')];
    if (types.isUint8Array(value)) return ['bytes', Buffer.from(value).toString('base64')];
    if (types.isRegExp(value)) return ['regexp', value.source, value.flags];
    if (value instanceof URL) return ['url', value.href];
    if (Object.getPrototypeOf(value) === null) return ['dictionary', fieldsOf(value)];
    return isPlainObject(value) ? ['object', null, fieldsOf(value)] : encodeInstance(value);
  };

  const encode = (value: unknown, holder?: object): Encoded => {
    if (value === null || typeof value === 'string' || typeof value === 'boolean') return value;
    if (value === undefined) return ['undefined'];
    if (typeof value === 'bigint') return ['bigint', String(value)];
    if (typeof value === 'number') {
      if (Object.is(value, -0)) return ['number', '-0'];
      return Number.isFinite(value) ? value : ['number', String(value)];
    }
    // decimal.js, and so Prisma's Decimal, keeps its class in a field.
    if (typeof value === 'function' && value === holder?.constructor)
      return ['class', registry.nameOf(value as ResultClass)];
    if (typeof value !== 'object') throw new Error(`it holds a ${typeof value}`);

    const index = seen.get(value);
    if (index !== undefined) return ['ref', index];
    seen.set(value, seen.size);
    return encodeObject(value);
  };

  return encode(root);
}

export function decodeValue(root: Encoded, registry: ClassRegistry): unknown {
  const seen: unknown[] = [];

  const met = <T>(value: T): T => {
    seen.push(value);
    return value;
  };

  const classNamed = (name: string): ResultClass => {
    const type = registry.find(name);
    if (!type) throw new Error(`the class ${name} is unknown here; add it to \`types\``);
    return type;
  };

  // An inherited name is defined, not assigned: __proto__ stays a field, and no setter runs.
  const fill = (target: object, fields: Fields): object => {
    for (const [key, field] of fields) {
      const value = decode(field);
      if (key in target) Object.defineProperty(target, key, { ...AS_FIELD, value });
      else (target as Record<string, unknown>)[key] = value;
    }
    return target;
  };

  const decode = (encoded: Encoded): unknown => {
    if (!Array.isArray(encoded)) return encoded;
    const [tag, first, second, third] = encoded;
    const text = first as string;
    switch (tag) {
      case 'undefined':
        return undefined;
      case 'number':
        return Number(text);
      case 'bigint':
        return BigInt(text);
      case 'class':
        return classNamed(text);
      case 'ref':
        return seen[first as number];
      case 'date':
        return met(new Date(decode(first as Encoded) as number));
      case 'buffer':
        return met(Buffer.from(text, 'base64'));
      case 'bytes':
        return met(new Uint8Array(Buffer.from(text, 'base64')));
      case 'regexp':
        return met(new RegExp(text, second as string));
      case 'url':
        return met(new URL(text));
      case 'array': {
        const array = met<unknown[]>([]);
        for (const item of first as Encoded[]) array.push(decode(item));
        return array;
      }
      case 'set': {
        const set = met(new Set());
        for (const item of first as Encoded[]) set.add(decode(item));
        return set;
      }
      case 'map': {
        const map = met(new Map());
        for (const [key, item] of first as [Encoded, Encoded][]) map.set(decode(key), decode(item));
        return map;
      }
      case 'object': {
        const prototype =
          first === null ? Object.prototype : (classNamed(text).prototype as object);
        return fill(met(Object.create(prototype) as object), second as Fields);
      }
      case 'dictionary':
        return fill(met(Object.create(null) as object), first as Fields);
      case 'subclass': {
        const prototype = classNamed(text).prototype as object;
        const container = Object.setPrototypeOf(decode(second as Encoded), prototype) as object;
        return fill(container, third as Fields);
      }
      case 'error': {
        const prototype = classNamed(text).prototype as object;
        const error = Object.setPrototypeOf(new Error(second as string), prototype) as Error;
        return fill(met(error), third as Fields);
      }
      default:
        throw new Error(`the tag ${tag} is from a later release`);
    }
  };

  return decode(root);
}
