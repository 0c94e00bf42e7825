import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import { ResilienceConfigError } from '../../classify/errors.js';
import type { Declared } from '../../pipeline/resolve-stages.js';
import type { AnyFunction } from '../../util/objects.js';
import {
  methodDeclaration,
  type MethodDeclaration,
  ownClassDeclaration,
  ownMethods,
} from '../declaration.js';
import { membersOf, wrapperOf } from './class-members.js';
import { wrap } from './method-wrapper.js';

/** Goes on a method, or on a class for each of its routes or, without any, each of its async methods. */
export type ResilienceDecorator = MethodDecorator & ClassDecorator;

/** Records what a decorator asks for. `where` names it and its place, for error messages. */
export type Declare = (declared: Declared, where: string) => void;

/** Wraps the members of the class, and returns how many there are. */
export function wrapMembers(type: Type): number {
  const prototype = type.prototype as object;
  const members = membersOf(type);
  for (const [holder, key, method] of members) {
    const isWrapped = wrapperOf([holder, key, method]) !== undefined;
    // Inherited routes all move here, as Nest registers them in the order that it finds them.
    const own = isWrapped ? method : wrap(declarationFor(prototype, holder, key), method);
    Object.defineProperty(prototype, key, { value: own, writable: true, configurable: true });
  }
  return members.length;
}

function declarationFor(prototype: object, holder: object, key: string): MethodDeclaration {
  const signalIndex = ownMethods(holder)?.get(key)?.signalIndex;
  return Object.assign(methodDeclaration(prototype, key), { signalIndex });
}

export function createDecorator(name: string, declare: Declare): ResilienceDecorator {
  const decorate = (
    target: object,
    key?: string | symbol,
    descriptor?: PropertyDescriptor,
  ): PropertyDescriptor | undefined => {
    const type = (typeof target === 'function' ? target : target.constructor) as Type;
    if (key === undefined) {
      const where = `@${name} on ${type.name}`;
      declare(ownClassDeclaration(type), where);
      if (wrapMembers(type) > 0) return undefined;
      const problem =
        'on a class it applies to routes or async methods, and this has none. Put it on the methods.';
      throw new ResilienceConfigError(where, problem);
    }

    const where = `@${name} on ${type.name}.${String(key)}`;
    if (typeof descriptor?.value !== 'function') {
      throw new ResilienceConfigError(
        where,
        'it goes on a method, not on a property or accessor, and needs "experimentalDecorators".',
      );
    }
    if (types.isGeneratorFunction(descriptor.value) && !types.isAsyncFunction(descriptor.value)) {
      const problem =
        'a generator that is not async cannot wait for its policies. Write `async *`.';
      throw new ResilienceConfigError(where, problem);
    }
    const declaration = methodDeclaration(target, key);
    declare(declaration, where);
    // Nest 11's `applyDecorators` ignores what a decorator returns, so the descriptor itself is changed.
    descriptor.value = wrap(declaration, descriptor.value as AnyFunction);
    return descriptor;
  };
  return decorate as ResilienceDecorator;
}
