import { types } from 'node:util';
import { ResilienceConfigError } from '../../classify/errors.js';
import { isObject, isPlainObject } from '../../util/objects.js';
import { isDatabaseHandle } from './comparable.js';
import { hasHiddenFields } from './hidden-state.js';

/** Two different values of this kind would look alike, so neither may get the other's answer. */
export class UnreadableIdentity extends ResilienceConfigError {
  constructor(what: string) {
    super('A caller or key cannot be compared', `it holds ${what}, whose content cannot be read.`);
  }
}

const isLiteral: (value: unknown) => boolean = isPlainObject;

/** Whether an object keeps its content where neither JSON nor its fields show it. */
export function isOpaque(value: unknown): value is object {
  if (!isObject(value) || Array.isArray(value) || isLiteral(value)) return false;
  const isKnown = [
    types.isMap,
    types.isSet,
    types.isRegExp,
    types.isAnyArrayBuffer,
    types.isArrayBufferView,
  ];
  if (typeof value.toJSON === 'function' || isKnown.some((is) => is(value))) return false;
  if (value instanceof URLSearchParams || isDatabaseHandle(value)) return false;
  if (hasHiddenFields(value)) return true;
  // An empty DTO has nothing to hide, but an object with methods and no fields has.
  const members = Object.getOwnPropertyNames(Object.getPrototypeOf(value));
  return (
    Object.keys(value).length === 0 && (members.length > 1 || Reflect.ownKeys(value).length > 0)
  );
}

/** For `fingerprintOf`: passes a value on, or throws if its text would not stand for it. */
export function readable(value: unknown): unknown {
  if (isOpaque(value)) throw new UnreadableIdentity(`a ${value.constructor.name}`);
  if (typeof value === 'function' || typeof value === 'symbol') {
    throw new UnreadableIdentity(`a ${typeof value}`);
  }
  return value;
}
