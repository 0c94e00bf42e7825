import * as v from 'valibot';
import { ResilienceConfigError } from '../../classify/errors.js';
import {
  type DegradeSource,
  type FallbackOptions,
  fallbackSchema,
  type FallbackSource,
  staleSchema,
} from '../../policies/fallback/fallback.options.js';
import { options, parse } from '../../support/options.js';
import { type AnyFunction, isPlainObject } from '../../util/objects.js';
import { createDecorator, type ResilienceDecorator } from './create-decorator.js';
import type { OwnerOf, ResultOf, SourceFor } from './fallback-source.js';
import { WrittenOrder } from './written-order.js';

const valueSchema = options({ value: v.unknown() });

const fallbacks = new WrittenOrder('fallback');
const degrades = new WrittenOrder('degrade');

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
  const place = fallbacks.note();
  return createDecorator('Fallback', (declared, where) => {
    const entry = { ...parse(fallbackSchema, options, where), source: sourceOf(source, where) };
    place(declared, entry, where);
  });
}

/** Says how a route answers when everything else, its fallbacks too, has failed. */
export function Degrade(
  handler: DegradeSource,
  options: FallbackOptions = {},
): ResilienceDecorator {
  const place = degrades.note();
  return createDecorator('Degrade', (declared, where) => {
    const isUsable =
      typeof handler === 'function' &&
      (!/^class\b/.test(String(handler)) || 'degrade' in handler.prototype);
    if (!isUsable) {
      const problem =
        'its handler must be a function, or a class with a degrade(error, context) method.';
      throw new ResilienceConfigError(where, problem);
    }
    place(declared, { ...parse(fallbackSchema, options, where), source: handler }, where);
  });
}
