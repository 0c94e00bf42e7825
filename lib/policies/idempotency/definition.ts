import {
  type ApiNotes,
  type BuildContext,
  definePolicy,
  type Link,
  type Method,
  ResilienceConfigError,
  warning,
} from '../../contract/index.js';
import { explain } from '../../support/logging/log.js';
import { merge } from '../../support/merge.js';
import { parse } from '../../support/options.js';
import { encrypted } from './encryption.js';
import type { IdempotencyStore } from './idempotency-store.js';
import { PROBLEMS } from './idempotency.error.js';
import {
  encryptionSchema,
  type IdempotencyModuleOptions,
  type IdempotentOptions,
  idempotentSchema,
  type IdempotentSettings,
} from './idempotency.options.js';
import { type IdempotencyEvent, IdempotencyPolicy } from './idempotency.policy.js';
import { MemoryIdempotencyStore } from './memory-idempotency.store.js';
import { Namespace } from './namespace.js';
import { eraseRecords } from './support/erase.js';

function checkMethod(
  settings: IdempotentSettings,
  method: Method | undefined,
  label: string,
): string | undefined {
  const { key, transactional, store, http, types } = settings;
  if (!key && !http && method?.transport !== 'graphql') {
    return 'option "key" is required outside a route, as in { key: (order) => order.id }.';
  }
  if (
    method?.isEventHandler &&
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
      'to forRoot({ idempotency: { store } }). In a unit test, call passThrough() from nestjs-ballast/testing.'
    );
  }
  if (transactional && http?.handlerSends) {
    return (
      'option "transactional" cannot go with @Res(), which would answer before the commit. ' +
      'Use @Res({ passthrough: true }) and return the result.'
    );
  }
  if (!settings.isNamed && method?.hasNamesake) {
    return (
      'another class has the same name, so its keys would depend on the order of imports. Give ' +
      `both a \`name\`; to keep the stored keys, '${label}' here and '${label.replace(/#\d+$/, '')}' on the first.`
    );
  }
  const twin = types.find((type) => types.some((it) => it !== type && it.name === type.name));
  return twin && `option "types" has two classes named ${twin.name}, and records go by name.`;
}

function defaultStore({ where, share }: BuildContext): IdempotencyStore {
  if (process.env.NODE_ENV !== 'production') return share(() => new MemoryIdempotencyStore());
  throw new ResilienceConfigError(
    where,
    'in production it needs a store that outlives the process: pass one to ' +
      'forRoot({ idempotency: { store } }). To accept losing keys on restart, ' +
      'pass new MemoryIdempotencyStore().',
  );
}

function apiNotes({ key, required = false }: IdempotentSettings): ApiNotes {
  const errors: Record<number, string> = {};
  for (const [problem, [status, message]] of Object.entries(PROBLEMS)) {
    errors[status] = `${errors[status] ?? ''} IDEMPOTENCY_${problem}: ${message}.`.trim();
  }
  const description =
    'Unique to the operation. A repeat gets the first response, and has no effect.';
  const schema = { type: 'string', minLength: 1, maxLength: 255 };
  return {
    errors,
    header: key ? undefined : { name: 'Idempotency-Key', required, description, schema },
  };
}

function createLink(given: IdempotentOptions, context: BuildContext, namespace: Namespace): Link {
  const { label, where, method, services, moduleOptions } = context;
  const { scope, unknownIf, idempotency = {} } = moduleOptions;
  const { store, encryption, ...moduleWide } = idempotency as IdempotencyModuleOptions;
  const types = [...(moduleWide.types ?? []), ...(given.types ?? [])];
  const merged = parse(
    idempotentSchema,
    merge({ scope, unknownIf }, moduleWide, given, { types }),
    where,
  );
  const settings: IdempotentSettings = {
    ...merged,
    name: merged.name ?? label,
    isNamed: merged.name !== undefined,
    inputs: method?.inputs,
    store: store ?? defaultStore(context),
    http: method?.transport === 'http' ? { handlerSends: method.handlerSends } : undefined,
  };
  const problem = checkMethod(settings, method, label);
  if (problem) throw new ResilienceConfigError(where, problem);
  if (settings.http) {
    method?.bindToRequest();
    method?.document(apiNotes(settings));
  }
  const { name, ttl, lease, onUnknown, transactional } = settings;
  const secrets = encryption && parse(encryptionSchema, encryption, where);
  const sealed = secrets ? { ...settings, store: encrypted(settings.store, secrets) } : settings;
  const policy = new IdempotencyPolicy(sealed, services, label, namespace);
  return { policy, name, settings: { ttl, lease, onUnknown, transactional } };
}

/** Runs the method once for each key, and replays its result after that. */
export const idempotent = definePolicy<unknown, Namespace, IdempotencyEvent>({
  key: 'idempotent',
  decorator: 'Idempotent',
  schema: idempotentSchema,
  decoratorOnly: true,
  state: { create: (_settings, identity) => new Namespace(identity), only: [] },
  // `settings` has the defaults filled in, which would hide the module's values.
  create(_settings, context) {
    const { single } = context.states;
    return single && context.keep(() => createLink(context.options, context, single));
  },
  erase(subject, { moduleOptions, shared }) {
    const { store = shared as IdempotencyStore | undefined } = (moduleOptions.idempotency ??
      {}) as IdempotencyModuleOptions;
    return store ? eraseRecords(store, subject) : {};
  },
  inspect: {
    section: 'idempotency',
    read: ({ unknown }) => ({ unknown: unknown.count }),
    metric: 'idempotency',
    gauges: {
      unknown: { description: 'Keys that this instance has seen with an unknown outcome' },
    },
    health: ['unknown'],
    summarise: ({ unknown: { count } }) => ({
      text: count > 0 ? `${count} unknown ${count === 1 ? 'outcome' : 'outcomes'}` : '',
      load: Math.min(1, count),
    }),
  },
  events: {
    'idempotent-unknown': ({ policy, id }, log) => {
      log.warn(
        `unknown ${policy}`,
        () => `${policy}: the outcome of the key with id ${id} is unknown`,
      );
    },
    'idempotent-resolved': ({ policy, id }, log) => {
      log.stateChange(`${policy}: the key with id ${id}`, 'log', 'was resolved');
    },
    'idempotent-released': ({ policy, id }, log) => {
      log.stateChange(`${policy}: the key with id ${id}`, 'log', 'was released');
    },
    'idempotent-recovered': warning(
      ({ policy }) => `${policy} runs again for a key whose first outcome is unknown`,
    ),
    'idempotency-store-failed': warning(
      ({ policy, error }) => `${policy}: the store failed: ${explain(error)}`,
    ),
  },
});
