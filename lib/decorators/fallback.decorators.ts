import * as v from 'valibot';
import { ResilienceConfigError } from '../core/errors.js';
import { options, parse } from '../core/options.js';
import { type AnyFunction, isPlainObject } from '../core/types.js';
import {
  type DegradeSource,
  type FallbackOptions,
  fallbackSchema,
  staleSchema,
} from '../fallback/fallback.options.js';
import type { FallbackSource } from '../pipeline/declaration.js';
import { createDecorator, type ResilienceDecorator } from './create-decorator.js';
import type { OwnerOf, ResultOf, SourceFor } from './fallback-source.js';

const valueSchema = options({ value: v.unknown() });

let decoratorsMade = 0;
const bundled = new WeakMap<object, number>();

/**
 * Keeps a list in the order it was written. Stacked decorators are applied bottom first, but those
 * in `applyDecorators` top first, and only the call stack tells the two apart.
 */
function place<T extends object>(list: T[], entry: T, serial: number): void {
  const isBundled = new Error().stack?.includes('apply-decorators');
  if (isBundled) bundled.set(entry, serial);
  const firstBelow = list.findIndex(
    (other) => !isBundled || (bundled.get(other) ?? Infinity) > serial,
  );
  list.splice(firstBelow < 0 ? list.length : firstBelow, 0, entry);
}

function sourceOf(source: unknown, where: string): FallbackSource {
  if (typeof source === 'string' || typeof source === 'symbol') return { method: source };
  if (typeof source === 'function') return { call: source as AnyFunction };
  if (isPlainObject(source) && 'value' in source) return parse(valueSchema, source, where);
  if (isPlainObject(source) && 'stale' in source) return parse(staleSchema, source, where);
  throw new ResilienceConfigError(
    where,
    'its source must be a method name, a function, { value } or { stale, key }.',
  );
}

/**
 * Answers when the method has failed. A method or function is called on the instance with
 * `(error, ...args)`. Several fallbacks are tried from top to bottom. The compiler checks the name,
 * and that the result fits the method.
 */
export function Fallback<Name extends string | symbol, Target, Method extends AnyFunction = never>(
  source: SourceFor<Name, OwnerOf<Target, Method>, ResultOf<Method>>,
  options: FallbackOptions = {},
): ResilienceDecorator &
  // The compiler infers `Target` and `Method` from the call that it makes to this.
  ((target: Target, key: string | symbol, descriptor: TypedPropertyDescriptor<Method>) => void) {
  const serial = decoratorsMade++;
  return createDecorator('Fallback', ({ fallbacks }, where) => {
    const entry = { ...parse(fallbackSchema, options, where), source: sourceOf(source, where) };
    place(fallbacks, entry, serial);
  });
}

/** Says how a route answers when everything else, its fallbacks too, has failed. */
export function Degrade(
  handler: DegradeSource,
  options: FallbackOptions = {},
): ResilienceDecorator {
  const serial = decoratorsMade++;
  return createDecorator('Degrade', ({ degrades }, where) => {
    const isUsable =
      typeof handler === 'function' &&
      (!/^class\b/.test(String(handler)) || 'degrade' in handler.prototype);
    if (!isUsable) {
      const problem =
        'its handler must be a function, or a class with a degrade(error, context) method.';
      throw new ResilienceConfigError(where, problem);
    }
    place(degrades, { ...parse(fallbackSchema, options, where), source: handler }, serial);
  });
}
