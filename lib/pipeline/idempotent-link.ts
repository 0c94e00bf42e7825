import { ResilienceConfigError } from '../core/errors.js';
import { parse } from '../core/options.js';
import { type IdempotentOptions, idempotentSchema } from '../idempotency/idempotency.options.js';
import { IdempotencyPolicy } from '../idempotency/idempotency.policy.js';
import { merge } from './merge.js';
import type { Method, Surroundings } from './method.js';
import type { Link } from './pipeline.js';

export function idempotentLink(
  options: IdempotentOptions,
  { label, traits }: Method,
  surroundings: Surroundings,
): Link {
  const where = `@Idempotent on ${label}`;
  const { scope, idempotency = {} } = surroundings.configuration;
  const { store, ...moduleWide } = idempotency;
  const types = [...(moduleWide.types ?? []), ...(options.types ?? [])];
  const parsed = parse(idempotentSchema, merge({ scope }, moduleWide, options, { types }), where);
  if (!parsed.key && traits.transport !== 'http' && traits.transport !== 'graphql') {
    const problem = 'option "key" is required outside a route, as in { key: (order) => order.id }.';
    throw new ResilienceConfigError(where, problem);
  }
  const name = parsed.name ?? label;
  if (name.includes('#') && !parsed.name) {
    surroundings.host.log.warnOnce(
      `${where}: another class has the same name, so its keys depend on the order of imports. ` +
        'Give both a `name`.',
    );
  }
  const settings = { ...parsed, name, store: store ?? surroundings.defaultStore(where) };
  const { ttl, lease, onUnknown, transactional } = settings;
  if (transactional && typeof settings.store.transact !== 'function') {
    throw new ResilienceConfigError(
      where,
      'option "transactional" needs a store with transactions. Pass a PostgresIdempotencyStore ' +
        'to forRoot({ idempotency: { store } }).',
    );
  }
  return {
    policy: new IdempotencyPolicy(settings, surroundings.host, label),
    describes: [{ kind: 'idempotent', name, settings: { ttl, lease, onUnknown, transactional } }],
  };
}
