import { INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import type { Type } from '@nestjs/common';
import type { Transport } from '../../contract/method.js';
import type { AnyFunction } from '../../util/objects.js';
import { prototypeChain } from '../declaration.js';
import { handlesTransport } from './method-traits.js';

/** A method that Nest calls for a field or a message. */
export interface Handler {
  readonly type: Type;
  readonly key: string;
  readonly method: AnyFunction;
}

/** The methods of a class, own and inherited. It runs no getter. */
export function methodsOf(type: Type): Map<string, AnyFunction> {
  const members = new Map<string, unknown>();
  for (const holder of prototypeChain(type.prototype as object)) {
    if (!Object.getPrototypeOf(holder)) break;
    for (const key of Object.getOwnPropertyNames(holder)) {
      if (key === 'constructor' || members.has(key)) continue;
      members.set(key, Object.getOwnPropertyDescriptor(holder, key)?.value);
    }
  }
  return new Map(
    [...members].filter((entry): entry is [string, AnyFunction] => typeof entry[1] === 'function'),
  );
}

export function handlersOf(
  types: readonly Type[],
  ...transports: Exclude<Transport, 'http'>[]
): Handler[] {
  return types.flatMap((type) =>
    [...methodsOf(type)]
      .filter(([, method]) => transports.some((it) => handlesTransport(method, it)))
      .map(([key, method]) => ({ type, key, method })),
  );
}

export { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';

export function interceptorsOf(holder: object): object[] {
  return (Reflect.getMetadata(INTERCEPTORS_METADATA, holder) ?? []) as object[];
}

/** Adds an interceptor to a handler, once however many applications share it. */
export function addInterceptor(method: object, interceptor: object, place: 'first' | 'last'): void {
  const list = interceptorsOf(method);
  if (list.includes(interceptor)) return;
  const all = place === 'first' ? [interceptor, ...list] : [...list, interceptor];
  Reflect.defineMetadata(INTERCEPTORS_METADATA, all, method);
}
