import { isPlainObject } from '../../util/objects.js';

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
    if (/\bthis\.#|_?classPrivateField/.test(Function.prototype.toString.call(at))) return true;
  }
  return false;
}
