import { ResilienceConfigError } from '../core/errors.js';
import { parse } from '../core/options.js';
import {
  type IdempotentOptions,
  idempotentSchema,
  type IdempotentSettings,
} from '../idempotency/idempotency.options.js';
import { IdempotencyPolicy } from '../idempotency/idempotency.policy.js';
import { describeRoute } from '../idempotency/openapi.js';
import { MemoryIdempotencyStore } from '../idempotency/memory-idempotency.store.js';
import { bindToRequest } from '../transports/http/route-binding.js';
import { merge } from './merge.js';
import type { Method, Surroundings } from './method.js';
import type { Link } from './pipeline.js';

function problemWith(settings: IdempotentSettings, { traits, label }: Method): string | undefined {
  const { key, transactional, store, http, types } = settings;
  if (!key && !http && traits.transport !== 'graphql') {
    return 'option "key" is required outside a route, as in { key: (order) => order.id }.';
  }
  if (
    traits.isEventHandler &&
    !settings.isNamed &&
    store.constructor.name !== MemoryIdempotencyStore.name
  ) {
    return (
      'other services may get the same event, and share this store. Give it a `name` that is this ' +
      `service's own, and keep the stored keys with \`previous: [{ name: '${label}' }]\`.`
    );
  }
  if (transactional && typeof store.transact !== 'function') {
    return (
      'option "transactional" needs a store with transactions. Pass a PostgresIdempotencyStore ' +
      'to forRoot({ idempotency: { store } }).'
    );
  }
  if (transactional && http?.handlerSends) {
    return (
      'option "transactional" cannot go with @Res(), which would answer before the commit. ' +
      'Use @Res({ passthrough: true }) and return the result.'
    );
  }
  const twin = types.find((type) => types.some((it) => it !== type && it.name === type.name));
  return twin && `option "types" has two classes named ${twin.name}, and records go by name.`;
}

export function idempotentLink(
  options: IdempotentOptions,
  method: Method,
  surroundings: Surroundings,
): Link {
  const { label, traits, type, members, key } = method;
  const where = `@Idempotent on ${label}`;
  const { scope, unknownIf, idempotency = {} } = surroundings.configuration;
  const { store, ...moduleWide } = idempotency;
  const types = [...(moduleWide.types ?? []), ...(options.types ?? [])];
  const parsed = parse(
    idempotentSchema,
    merge({ scope, unknownIf }, moduleWide, options, { types }),
    where,
  );
  const settings: IdempotentSettings = {
    ...parsed,
    name: parsed.name ?? label,
    isNamed: parsed.name !== undefined,
    inputs: traits.inputs,
    store: store ?? surroundings.defaultStore(where),
    http: traits.transport === 'http' ? { handlerSends: traits.handlerSends } : undefined,
  };
  const problem = problemWith(settings, method);
  if (problem) throw new ResilienceConfigError(where, problem);

  if (!parsed.name && method.hasNamesake) {
    throw new ResilienceConfigError(
      where,
      'another class has the same name, so its keys would depend on the order of imports. Give ' +
        `both a \`name\`; to keep the stored keys, '${label}' here and '${label.replace(/#\d+$/, '')}' on the first.`,
    );
  }
  if (settings.http) {
    const handler = Reflect.get(members, key) as object;
    bindToRequest(handler);
    describeRoute(type, key, handler, settings);
  }
  const { name, ttl, lease, onUnknown, transactional } = settings;
  return {
    policy: new IdempotencyPolicy(settings, surroundings.host, label),
    describes: [{ kind: 'idempotent', name, settings: { ttl, lease, onUnknown, transactional } }],
  };
}
