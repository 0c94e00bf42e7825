import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import type { AnyFunction } from '../../util/objects.js';
import {
  DECLARATION,
  isOnlyDetached,
  type MethodDeclaration,
  ownMethods,
  prototypeChain,
} from '../declaration.js';
import { transportOf } from '../internals/method-traits.js';

/** Nest calls these, and a timeout meant for a dependency must not cut a start or a shutdown short. */
const LIFECYCLE =
  /^(onModule(Init|Destroy)|onApplication(Bootstrap|Shutdown)|beforeApplicationShutdown)$/;

type Member = readonly [holder: object, key: string, method: AnyFunction];

/** Its declaration, if it is wrapped already: here, or in the class that it has moved from. */
export function wrapperOf([holder, key, method]: Member): MethodDeclaration | undefined {
  const own = ownMethods(holder)?.get(key);
  if (own?.wrapper) return own;
  return Reflect.getOwnMetadata(DECLARATION, method) as MethodDeclaration | undefined;
}

function isAsync(member: Member): boolean {
  const [holder, key, method] = member;
  const declared: unknown = Reflect.getMetadata('design:returntype', holder, key);
  const own = wrapperOf(member);
  const isDecorated = own !== undefined && !isOnlyDetached(own);
  return (
    !LIFECYCLE.test(key) && (isDecorated || declared === Promise || types.isAsyncFunction(method))
  );
}

/** The methods, its own and inherited, that a decorator on this class applies to. */
export function membersOf(type: Type): Member[] {
  const members = new Map<string, Member | undefined>([['constructor', undefined]]);
  for (const holder of prototypeChain(type.prototype as object)) {
    for (const [key, { value }] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
      if (!members.has(key))
        members.set(
          key,
          typeof value === 'function' ? [holder, key, value as AnyFunction] : undefined,
        );
    }
  }
  const methods = [...members.values()].filter((it) => it !== undefined);
  const routes = methods.filter(([, , method]) => transportOf(method) !== undefined);
  return routes.length > 0 ? routes : methods.filter(isAsync);
}
