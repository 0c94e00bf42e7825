import type { Type } from '@nestjs/common';
import type { AnyFunction } from '../core/types.js';
import { prototypeChain } from '../pipeline/declaration.js';
import { handlesTransport, type Transport } from '../pipeline/method-traits.js';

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

/** Puts `item` first in a handler's list of enhancers, once however many applications share it. */
export function prependEnhancer(method: AnyFunction, metadataKey: string, item: object): void {
  const list = (Reflect.getMetadata(metadataKey, method) ?? []) as object[];
  if (!list.includes(item)) Reflect.defineMetadata(metadataKey, [item, ...list], method);
}
