import type { ModulesContainer } from '@nestjs/core';
import { ResilienceConfigError } from '../classify/errors.js';
import type { Log } from '../core/contract.js';
import type { InstanceWrapper } from '../nest/internals/discovery.js';
import { type AnyFunction, isObject } from '../util/objects.js';
import { Check } from './check.js';
import { declaredProbes } from './probe.decorator.js';

/** It reads no property of the instance, which may be anyone's proxy. */
function prototypeOf({ instance, metatype, inject }: InstanceWrapper): object | null {
  if (isObject(instance)) return Object.getPrototypeOf(instance) as object | null;
  return inject ? null : ((metatype?.prototype as object | undefined) ?? null);
}

/** Every `@Probe` method of the application. A class that two modules provide counts once. */
export function findChecks(modules: ModulesContainer, log: Log): Check[] {
  const wrappers = [...modules.values()].flatMap(({ providers, controllers }) => [
    ...providers.values(),
    ...controllers.values(),
  ]) as InstanceWrapper<Record<PropertyKey, AnyFunction>>[];
  const owners = new Map([['resilience', 'the report on breakers and bulkheads']]);
  const seen = new Set<object>();

  return wrappers.flatMap((wrapper) => {
    const prototype = prototypeOf(wrapper);
    if (!prototype || seen.has(prototype)) return [];
    seen.add(prototype);
    return declaredProbes(prototype).map((probe) => {
      const method = `${prototype.constructor.name}.${String(probe.key)}`;
      const refuse = (problem: string): never => {
        throw new ResilienceConfigError(`@Probe on ${method}`, problem);
      };
      if (wrapper.isTransient || !wrapper.isDependencyTreeStatic()) {
        refuse('its provider is request-scoped or transient. Move the check to a singleton.');
      }
      const owner = owners.get(probe.name);
      if (owner) refuse(`the name "${probe.name}" is taken by ${owner}.`);
      owners.set(probe.name, method);
      return new Check(probe, (signal) => wrapper.instance[probe.key]?.(signal), log);
    });
  });
}
