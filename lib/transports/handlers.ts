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

/** The handlers of these classes, own and inherited. It runs no getter. */
export function handlersOf(
  types: readonly Type[],
  ...transports: Exclude<Transport, 'http'>[]
): Handler[] {
  return types.flatMap((type) => {
    const members = new Map<string, unknown>();
    for (const holder of prototypeChain(type.prototype as object)) {
      if (!Object.getPrototypeOf(holder)) break;
      for (const key of Object.getOwnPropertyNames(holder)) {
        if (key === 'constructor' || members.has(key)) continue;
        members.set(key, Object.getOwnPropertyDescriptor(holder, key)?.value);
      }
    }
    return [...members]
      .filter(([, member]) => transports.some((it) => handlesTransport(member, it)))
      .map(([key, method]) => ({ type, key, method: method as AnyFunction }));
  });
}

/** Puts `item` first in a handler's list of enhancers, once however many applications share it. */
export function prependEnhancer(method: AnyFunction, metadataKey: string, item: object): void {
  const list = (Reflect.getMetadata(metadataKey, method) ?? []) as object[];
  if (!list.includes(item)) Reflect.defineMetadata(metadataKey, [item, ...list], method);
}
