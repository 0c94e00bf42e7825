/* eslint-disable @typescript-eslint/no-explicit-any -- users' callbacks declare their own types */

/** A value whose type only the user's callback knows. */
export type UserValue = any;

export type AnyFunction = (...args: UserValue[]) => unknown;

export function isObject(value: unknown): value is Record<PropertyKey, unknown> {
  return typeof value === 'object' && value !== null;
}

/** True for an object literal from any realm. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (!isObject(value)) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function ignore(): void {
  // For outcomes that are handled elsewhere.
}

/** For reading what a user threw, whose getters and proxies may throw in turn. */
export function guarded<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
