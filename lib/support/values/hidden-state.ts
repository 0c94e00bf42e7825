import { isPlainObject } from '../../util/objects.js';

/** `#fields` as written, as compilers lower them, and state that is kept in a `WeakMap`. */
const HIDES_STATE = /\bthis\.#|class_?private_?field|__private(Get|Add)|\.get\(this\)/i;

const hiding = new WeakMap<object, boolean>();

export function isNative(type: object): boolean {
  return Function.prototype.toString.call(type).endsWith('{ [native code] }');
}

/** `#fields` and the slots of built-ins cannot be read, and a copy without them is broken. */
export function hidesState(type: object): boolean {
  if (!hiding.has(type)) hiding.set(type, hasHiddenState(type));
  return hiding.get(type) === true;
}

export function hasHiddenFields(value: object): boolean {
  if (isPlainObject(value)) return false;
  const type: unknown = (Object.getPrototypeOf(value) as object).constructor;
  return typeof type === 'function' && hidesState(type);
}

function hasHiddenState(type: object): boolean {
  for (let at = type; 'prototype' in at; at = Object.getPrototypeOf(at) as object) {
    if (isNative(at))
      return !/Error$|^(Array|Date|Map|Set|Object)$/.test(Reflect.get(at, 'name') as string);
    if (HIDES_STATE.test(Function.prototype.toString.call(at))) return true;
  }
  return false;
}
