import type { Type } from '@nestjs/common';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { Call } from '../core/call.js';
import { copyOf } from '../core/copy.js';
import { ResilienceConfigError } from '../core/errors.js';
import { type AnyFunction, guarded } from '../core/types.js';
import type { DegradationHandler, DegradeSource } from '../fallback/fallback.options.js';
import { type Alternative, Alternatives } from '../fallback/fallback.policy.js';
import { StaleCache } from '../fallback/stale-cache.js';
import { bindToRequest } from '../transports/http/route-binding.js';
import type { Declared, FallbackSource } from './declaration.js';
import type { Method, Surroundings } from './method.js';
import type { Link } from './pipeline.js';
import { routeParameters } from './route-parameters.js';

/** No caller can change what the next one gets. A frozen value is a constant, and stays itself. */
function copiesOf(value: unknown): () => unknown {
  return () => (Object.isFrozen(value) ? value : (guarded(() => copyOf(value)) ?? { value }).value);
}

function fallbackSource(
  source: FallbackSource,
  { label, members, key, traits }: Method,
  { configuration }: Surroundings,
): Alternative['source'] {
  const refuse = (problem: string): never => {
    throw new ResilienceConfigError(`@Fallback on ${label}`, problem);
  };
  if ('value' in source) return copiesOf(source.value);
  if ('stale' in source) {
    if (!source.key && traits.transport !== 'http') {
      refuse('option "key" is required outside a route, as in { stale, key: (id) => id }.');
    }
    if (traits.handlerSends) {
      refuse(
        'a route that takes @Res() returns no result to keep. Use @Res({ passthrough: true }) ' +
          'and return it, or put the stale fallback on the provider that it calls.',
      );
    }
    if (traits.transport === 'http') bindToRequest(Reflect.get(members, key) as object);
    const rules = { scope: configuration.scope, inputs: traits.inputs, isPublic: source.public };
    return new StaleCache(source, rules);
  }
  if ('call' in source) {
    return (error, { invocation }) =>
      source.call.call(invocation.target, error, ...invocation.args);
  }

  const { method } = source;
  if (method === key) refuse('a method cannot be its own fallback. To run it again, use @Retry.');
  if (typeof Reflect.get(members, method) !== 'function') {
    refuse(
      `the class has no method "${String(method)}". Check the spelling; for a property, ` +
        'pass a function that calls it.',
    );
  }
  return (error, { invocation: { target, args } }) =>
    (Reflect.get(target as object, method) as AnyFunction).call(target, error, ...args);
}

function arityOf(source: FallbackSource, { members }: Method): number | undefined {
  if ('value' in source || 'stale' in source) return undefined;
  const fallback =
    'call' in source ? source.call : (Reflect.get(members, source.method) as AnyFunction);
  return Math.max(0, fallback.length - 1);
}

function isHandlerClass(source: DegradeSource): source is Type<DegradationHandler> {
  return 'degrade' in Object(source.prototype);
}

function degradeSource(
  source: DegradeSource,
  { label, type, members, key, traits }: Method,
  { provideHandler }: Surroundings,
): Alternative['source'] {
  if (!traits.transport) {
    const problem = 'it belongs on a route, resolver or message handler. Use @Fallback here.';
    throw new ResilienceConfigError(`@Degrade on ${label}`, problem);
  }
  const contextOf = ({ invocation }: Call): Parameters<DegradationHandler['degrade']>[1] => {
    const handler = Reflect.get(members, key) as AnyFunction;
    return (
      invocation.inbound?.executionContext(type, handler) ??
      new ExecutionContextHost([...invocation.args], type, handler)
    );
  };
  if (!isHandlerClass(source)) {
    return (error, call) => source.call(call.invocation.target, error, contextOf(call));
  }
  const instanceFor = provideHandler(source, type);
  return async (error, call) =>
    (await instanceFor(call.invocation.inbound?.request)).degrade(error, contextOf(call));
}

/** One link serves both, as `@Degrade` is the last of the fallbacks. */
export function fallbackLink(
  { fallbacks, degrades }: Pick<Declared, 'fallbacks' | 'degrades'>,
  method: Method,
  surroundings: Surroundings,
): Link | undefined {
  const touchesResponse =
    routeParameters(method.type, method.key, RouteParamtypes.RESPONSE).length > 0;
  const alternatives = [
    ...fallbacks.map((it) => ({
      ...it,
      source: fallbackSource(it.source, method, surroundings),
      arity: arityOf(it.source, method),
    })),
    ...degrades.map((it) => ({
      ...it,
      source: degradeSource(it.source, method, surroundings),
      arity: 0,
    })),
  ].map((it) => ({ ...it, sends: method.traits.handlerSends, touchesResponse }));
  if (alternatives.length === 0) return undefined;
  const describes = alternatives.map(({ label }, index) => ({
    kind: index < fallbacks.length ? 'fallback' : 'degrade',
    name: method.label,
    settings: { label },
  }));
  return { policy: new Alternatives(alternatives), describes: describes.reverse() };
}
