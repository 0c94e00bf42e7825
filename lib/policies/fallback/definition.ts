import type { Type } from '@nestjs/common';
import { classify } from '../../classify/classify.js';
import {
  type BuildContext,
  copyOf,
  definePolicy,
  type Policy,
  ResilienceConfigError,
  type Schema,
  type ScopeFunction,
  warning,
} from '../../contract/index.js';
import { explain } from '../../support/logging/log.js';
import { options, parsed } from '../../support/options.js';
import { type AnyFunction, guarded } from '../../util/objects.js';
import {
  type DegradationHandler,
  type DegradeSource,
  fallbackEntries,
  type FallbackSettings,
  type FallbackSource,
} from './fallback.options.js';
import { type FallbackEvent, fallbackPolicy } from './fallback.policy.js';
import { StaleCache } from './stale-cache.js';
import { stalePolicy } from './stale.policy.js';

type WithSource<Source> = FallbackSettings & { readonly source: Source };

/** The decorators have checked the source. */
const withSource = options({ ...fallbackEntries, source: parsed('given', (input) => input) });

function policyFor(
  { source, ...settings }: WithSource<FallbackSource>,
  context: BuildContext,
): Policy {
  const { method, where, moduleOptions } = context;
  const refuse = (problem: string): never => {
    throw new ResilienceConfigError(where, problem);
  };
  if ('value' in source) {
    // No caller can change what the next one gets. A frozen value is a constant, and stays itself.
    const { value } = source;
    return fallbackPolicy({ ...settings, method }, () =>
      Object.isFrozen(value) ? value : (guarded(() => copyOf(value)) ?? { value }).value,
    );
  }
  if ('stale' in source) {
    if (method?.transport === 'http') method.bindToRequest();
    else if (!source.key)
      refuse('option "key" is required outside a route, as in { stale, key: (id) => id }.');
    const scope = moduleOptions.scope as ScopeFunction | undefined;
    const rules = { key: source.key, scope, inputs: method?.inputs, isPublic: source.public };
    const cache = new StaleCache(source, rules);
    context.share(() => new Set<StaleCache>()).add(cache);
    return stalePolicy({ ...settings, method }, cache);
  }

  const find = (owner: unknown): AnyFunction | undefined =>
    'call' in source ? source.call : (Reflect.get(Object(owner), source.method) as AnyFunction);
  const declared = find(method?.members);
  if ('method' in source && source.method === method?.key) {
    refuse('a method cannot be its own fallback. To run it again, use @Retry.');
  }
  if ('method' in source && typeof declared !== 'function') {
    refuse(
      `the class has no method "${String(source.method)}". Check the spelling; for a property, ` +
        'pass a function that calls it.',
    );
  }
  const arity = Math.max(0, (declared?.length ?? 0) - 1);
  return fallbackPolicy({ ...settings, method, arity }, (error, { target, args }) =>
    find(target)?.call(target, error, ...args),
  );
}

/** Answers when the method has failed. Each decorator makes a link, around those written above it. */
export const fallback = definePolicy<WithSource<FallbackSource>, unknown, FallbackEvent>({
  key: 'fallback',
  decorator: 'Fallback',
  schema: withSource as Schema<WithSource<FallbackSource>>,
  decoratorOnly: true,
  check: ({ source }, { method }) =>
    'stale' in source && method?.handlerSends
      ? 'a route that takes @Res() returns no result to keep. Use @Res({ passthrough: true }) ' +
        'and return it, or put the stale fallback on the provider that it calls.'
      : undefined,
  create: (settings, context) => ({
    policy: context.keep(() => policyFor(settings, context)),
    settings: { label: settings.label },
  }),
  erase: ({ scope }, { shared = [] }) => ({
    staleCopies: [...(shared as Set<StaleCache>)].reduce((sum, it) => sum + it.eraseUser(scope), 0),
  }),
  events: {
    'fallback-failed': warning(
      ({ policy, label, error }) =>
        `The fallback of ${policy} (${label}) failed too: ${explain(error)}`,
    ),
    fallback: ({ policy, label, error }, log) => {
      if (classify(error) === 'bug')
        log.fault(`${policy} fell back on what looks like a bug`, error);
      else
        log.warn(
          `fallback ${policy}`,
          () => `${policy} is degraded (${label}) after ${explain(error)}`,
        );
    },
  },
  caption: { label: 'Fallback', value: '{label}' },
});

function isHandlerClass(source: DegradeSource): source is Type<DegradationHandler> {
  return 'degrade' in Object(source.prototype);
}

/** A route's last fallback, which is given Nest's execution context. */
export const degrade = definePolicy<WithSource<DegradeSource>>({
  key: 'degrade',
  decorator: 'Degrade',
  schema: withSource as Schema<WithSource<DegradeSource>>,
  decoratorOnly: true,
  create({ source, ...settings }, { method, where, keep }) {
    if (!method?.transport) {
      throw new ResilienceConfigError(
        where,
        'it belongs on a route, resolver or message handler. Use @Fallback here.',
      );
    }
    const instanceFor = keep(() => isHandlerClass(source) && method.provide(source));
    const policy = fallbackPolicy(
      { ...settings, method, arity: 0 },
      instanceFor
        ? async (error, call) =>
            (await instanceFor(call)).degrade(error, method.executionContext(call))
        : (error, call) =>
            (source as AnyFunction).call(call.target, error, method.executionContext(call)),
    );
    return { policy, settings: { label: settings.label } };
  },
  caption: { label: 'Degrade', value: '{label}' },
});
