import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { type AnyFunction, isObject } from '../../util/objects.js';
import { type Binding, BINDING } from '../binding.js';
import { classDeclaration, declaredMethods } from '../declaration.js';
import { wrapMembers } from '../decorators/create-decorator.js';

export type { InstanceWrapper };

export function wrappersIn(modules: ModulesContainer): InstanceWrapper[] {
  return [...modules.values()].flatMap((module) =>
    [module.providers, module.controllers, module.injectables, module.middlewares].flatMap(
      (wrappers) => [...wrappers.values()] as InstanceWrapper[],
    ),
  );
}

/** The class of an instance that has decorated methods. It reads no property of the instance. */
function decoratedClassOf(instance: unknown): Type | undefined {
  const prototype = isObject(instance) ? (Object.getPrototypeOf(instance) as object | null) : null;
  if (!prototype || declaredMethods(prototype).length === 0) return undefined;
  return prototype.constructor as Type;
}

/** The classes of the application that have decorated methods, as far as they are known yet. */
export function decoratedClasses(modules: ModulesContainer): Type[] {
  return wrappersIn(modules).flatMap(({ metatype, inject, instance }) => {
    const isClass = typeof metatype === 'function' && !inject && isObject(metatype.prototype);
    const type = decoratedClassOf(isClass ? Object.create(metatype.prototype as object) : instance);
    return type ? [type] : [];
  });
}

/** Every class of the application, as far as they are known yet. */
export function allClasses(modules: ModulesContainer): Type[] {
  const types = wrappersIn(modules).map(({ metatype, inject, instance }): unknown => {
    if (typeof metatype === 'function' && !inject) return metatype;
    return isObject(instance) && (Object.getPrototypeOf(instance) as object | null)?.constructor;
  });
  return [...new Set(types)].filter(
    (type): type is Type => typeof type === 'function' && isObject(type.prototype),
  );
}

/** Extends class decorators to the methods that subclasses add, before Nest reads them. */
export function applyClassDecorators(modules: ModulesContainer): void {
  for (const { metatype } of wrappersIn(modules)) {
    if (typeof metatype === 'function' && classDeclaration(metatype)) wrapMembers(metatype as Type);
  }
}

/** Binds what property injection cannot reach: the instances of `useValue` and `useFactory`. */
export function bindInstances(
  modules: ModulesContainer,
  binding: Binding,
  onBound: (instance: object, wrapper: InstanceWrapper) => void,
): void {
  for (const wrapper of wrappersIn(modules)) {
    const bind = (instance: unknown): unknown => {
      if (!decoratedClassOf(instance)) return instance;
      const property = { value: binding, configurable: true, writable: true };
      Reflect.defineProperty(instance as object, BINDING, property);
      onBound(instance as object, wrapper);
      return instance;
    };
    bind(wrapper.instance);
    const factory = wrapper.metatype as AnyFunction | null;
    if (!wrapper.inject || !factory || BINDING in factory) continue;
    // A request-scoped or transient factory makes instances for as long as the application runs.
    const bindingFactory = (...dependencies: unknown[]): unknown => {
      const made = factory(...dependencies);
      return types.isPromise(made) ? made.then(bind) : bind(made);
    };
    Object.defineProperty(bindingFactory, 'name', { value: factory.name });
    wrapper.metatype = Object.assign(bindingFactory, { [BINDING]: true });
  }
}
