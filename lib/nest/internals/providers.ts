import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { ProviderInfo } from '../../context/services.js';
import { isObject } from '../../util/objects.js';
import { BINDING } from '../binding.js';
import { wrappersIn } from './discovery.js';

function tokenName({ token }: InstanceWrapper): string {
  if (typeof token === 'function') return token.name;
  return typeof token === 'symbol' ? (token.description ?? '') : token;
}

/** Says which provider an instance was made for. */
export class Providers {
  private readonly byInstance = new WeakMap<object, InstanceWrapper>();
  private readonly byClass = new Map<unknown, InstanceWrapper[]>();

  constructor(private readonly modules: ModulesContainer) {}

  /** For an instance of `useValue` or `useFactory`. An alias comes second, and does not count. */
  readonly note = (instance: object, wrapper: InstanceWrapper): void => {
    if (!this.byInstance.has(instance) && !wrapper.isAlias) this.byInstance.set(instance, wrapper);
  };

  readonly find = (instance: object): ProviderInfo | undefined => {
    const wrapper = this.byInstance.get(instance) ?? this.byItsClass(instance);
    return (
      wrapper && { token: tokenName(wrapper), isRequestScoped: !wrapper.isDependencyTreeStatic() }
    );
  };

  /** The tokens under which the application has separate instances of a class. */
  tokensOf(type: object): string[] {
    const instances = wrappersIn(this.modules)
      .map(({ instance }): unknown => instance)
      .filter(
        (it): it is object =>
          isObject(it) && Object.getPrototypeOf(it) === Reflect.get(type, 'prototype'),
      );
    return [...new Set(instances.flatMap((it) => this.find(it)?.token ?? []))];
  }

  private byItsClass(instance: object): InstanceWrapper | undefined {
    const type = instance.constructor;
    const wrappers =
      this.byClass.get(type) ?? wrappersIn(this.modules).filter((it) => it.metatype === type);
    this.byClass.set(type, wrappers);
    // Nest gives the instances that it makes a property, which one made with `new` lacks.
    if (!(BINDING in instance)) return undefined;
    return wrappers.find((it) => it.instance === instance) ?? wrappers[0];
  }
}
