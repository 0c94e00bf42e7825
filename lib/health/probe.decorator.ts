import { ResilienceConfigError } from '../classify/errors.js';
import { name as nameSchema, parse } from '../support/options.js';
import { type ProbeOptions, probeSchema, type ProbeSettings } from './health.options.js';

const PROBES = Symbol.for('nestjs-ballast.probes');

export interface ProbeDeclaration extends ProbeSettings {
  readonly name: string;
  readonly key: string | symbol;
}

/** Those of an instance or prototype, inherited ones included. */
export function declaredProbes(target: object): readonly ProbeDeclaration[] {
  return (Reflect.getMetadata(PROBES, target) as ProbeDeclaration[] | undefined) ?? [];
}

/** Makes a provider's method a health check, which fails by throwing. It is given an `AbortSignal`. */
export function Probe(name: string, options: ProbeOptions = {}): MethodDecorator {
  return (target, key, descriptor?: PropertyDescriptor) => {
    const isStatic = typeof target === 'function';
    const where = `@Probe on ${(isStatic ? target : target.constructor).name}.${String(key)}`;
    if (isStatic || typeof descriptor?.value !== 'function') {
      throw new ResilienceConfigError(where, 'it belongs on an instance method of a provider.');
    }
    const probe = {
      ...parse(probeSchema, options, where),
      name: parse(nameSchema, name, where),
      key,
    };
    // Kept on the class, where a decorator that replaces the method cannot lose it.
    const others = declaredProbes(target).filter((other) => other.key !== key);
    Reflect.defineMetadata(PROBES, [...others, probe], target);
  };
}
