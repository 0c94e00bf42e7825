import fc from 'fast-check';

type Drawn<A> = A extends fc.Arbitrary<infer T> ? T : never;

const plain = { noNullPrototype: true };
const record = <T>(fields: { [K in keyof T]: fc.Arbitrary<T[K]> }) => fc.record(fields, plain);
const pick = fc.constantFrom;
const upTo = (max: number, min = 0) => fc.integer({ min, max });
const rarely = pick(false, false, false, true);

// Few distinct durations, so that things often happen in the same millisecond.
const span = pick(10, 20, 30, 50, 100);
const spanOrZero = pick(0, 0, 1, 10, 20, 30, 50, 100);

const layer = <const Kind extends string, T>(
  kind: Kind,
  fields: { [K in keyof T]: fc.Arbitrary<T[K]> },
) => record(fields).map((drawn) => ({ kind, ...drawn }));

/** Which of the scenario's two breakers, limits or bulkheads a method uses. */
const state = pick(0, 0, 1);

const fallback = layer('fallback', { takesMs: spanOrZero, fails: rarely });
const timeout = layer('timeout', { ms: span, learnt: rarely });
const total = layer('timeout', { ms: pick(20, 50, 100, 200), total: pick(true) });
const idempotent = layer('idempotent', { wait: spanOrZero, onUnknown: pick('rerun', 'refuse') });
const coalesce = layer('coalesce', {});
const retry = layer('retry', {
  attempts: upTo(3, 2),
  delay: spanOrZero,
  jitter: pick('none', 'full', 'equal', 'decorrelated'),
  tightBudget: rarely,
});
const hedge = layer('hedge', { delay: span, maxHedges: upTo(2, 1), tightBudget: rarely });
const breaker = layer('breaker', { state });
const rateLimit = layer('rateLimit', { state });
const bulkhead = layer('bulkhead', { state });
/** A user's own policy, which knows nothing of cancellation. */
const custom = layer('custom', { pauseMs: spanOrZero });

const composable = fc.oneof(fallback, timeout, retry, hedge, breaker, rateLimit, bulkhead, custom);
export type Layer = Drawn<typeof composable | typeof total | typeof coalesce | typeof idempotent>;

const maybe = (drawn: fc.Arbitrary<Layer>) => fc.option(drawn, { freq: 2 });
/** So that most stacks with a key keep it. */
const seldom = (drawn: fc.Arbitrary<Layer>) => fc.oneof(fc.constant(null), maybe(drawn));

/** In the pipeline's order, outermost first. `@Hedge` and `@Coalesce` are refused beside `@Idempotent`. */
const decorators = fc
  .tuple(
    ...[fallback, total].map(maybe),
    seldom(coalesce),
    ...[idempotent, retry, hedge, breaker, rateLimit, bulkhead, timeout].map(maybe),
  )
  .map((drawn) => drawn.filter((one) => one !== null))
  .map((all) =>
    all.some(({ kind }) => kind === 'hedge' || kind === 'coalesce')
      ? all.filter(({ kind }) => kind !== 'idempotent')
      : all,
  );

const method = fc.oneof(
  {
    weight: 2,
    arbitrary: record({
      form: pick('promise', 'observable'),
      // Short stacks are drawn too, as they may take shortcuts that long ones cannot.
      layers: fc
        .oneof(decorators, decorators, fc.tuple(fc.oneof(breaker, bulkhead, timeout, retry)))
        .filter((layers) => layers.length > 0) as fc.Arbitrary<Layer[]>,
      priority: pick(undefined, undefined, undefined, 'low', 'critical'),
      takesSignal: fc.boolean(),
    })
      // An Observable cannot be shared.
      .map((drawn) => ({
        ...drawn,
        layers: drawn.layers.filter(({ kind }) => kind !== 'coalesce' || drawn.form === 'promise'),
      }))
      .filter(({ layers }) => layers.length > 0),
  },
  {
    weight: 1,
    arbitrary: record({
      form: pick('compose'),
      layers: fc.array(composable, { maxLength: 6 }) as fc.Arbitrary<Layer[]>,
      priority: pick(undefined),
      takesSignal: pick(true),
    }),
  },
);
export type Method = Drawn<typeof method>;

/** What the method does in one attempt. */
export interface Behaviour {
  ends: 'success' | 'failure' | 'permanent' | 'bug' | 'hang';
  /** With 0, and no nested call to wait for, it ends synchronously. */
  afterMs: number;
  signal: 'unread' | 'ignored' | 'obeyed';
  /** How many values an Observable emits, 10 ms apart, before it ends. */
  values: number;
  nested: { plan: Plan; link: 'awaited' | 'left running' | 'detached' }[];
}

export interface Plan {
  method: number;
  /** The idempotency key, and the partition. */
  key: number;
  /** Which of the callers' long-lived signals it passes, if any. */
  signal: number | undefined;
  takesOne: boolean;
  /** One for each attempt, over and over. */
  script: Behaviour[];
}

function plan(depth: number): fc.Arbitrary<Plan> {
  const link = pick('awaited', 'awaited', 'left running', 'detached');
  const none = fc.constant([]);
  const behaviour = record({
    ends: pick('success', 'success', 'failure', 'failure', 'failure', 'permanent', 'bug', 'hang'),
    afterMs: spanOrZero,
    signal: pick('unread', 'ignored', 'obeyed'),
    values: pick(0, 0, 1, 3),
    nested:
      depth === 0
        ? none
        : fc.oneof(none, none, fc.array(record({ plan: plan(depth - 1), link }), { maxLength: 2 })),
  });
  return record({
    method: pick(0, 0, 1, 2),
    key: upTo(3),
    signal: pick(undefined, undefined, 0, 1),
    takesOne: rarely,
    script: fc.array(behaviour, { minLength: 1, maxLength: 3 }),
  }) as fc.Arbitrary<Plan>;
}

const call = layer('call', { plan: plan(2), times: pick(1, 1, 2, 4) });
const wait = layer('wait', { ms: spanOrZero });
const step = fc.oneof(
  { weight: 8, arbitrary: call },
  { weight: 8, arbitrary: wait },
  { weight: 2, arbitrary: layer('abort', { signal: upTo(1), afterMicrotasks: upTo(8) }) },
  { weight: 1, arbitrary: layer('unsubscribe', { nth: upTo(5), afterMicrotasks: upTo(8) }) },
  { weight: 1, arbitrary: layer('end a hang', { nth: upTo(5), fails: fc.boolean() }) },
  { weight: 1, arbitrary: layer('steer', { state, action: pick('reset', 'trip') }) },
);
export type Step = Drawn<typeof step>;

const two = <T>(one: fc.Arbitrary<T>) => fc.tuple(one, one);

export const HOUR = 3_600_000;

export const scenarios = record({
  methods: fc.array(method, { minLength: 1, maxLength: 3 }),
  breakers: two(
    record({ minimumCalls: upTo(4, 1), openDuration: span, halfOpenMaxCalls: pick(1, 1, 2) }),
  ),
  rateLimits: two(record({ limit: upTo(5, 1), interval: span, maxWait: spanOrZero })),
  bulkheads: two(
    record({
      limit: upTo(3, 1),
      adapts: rarely,
      partitioned: rarely,
      maxQueue: pick(0, 1, 3, 10),
      queueTimeout: pick(undefined, 20, 50),
      reclaimAfter: pick(HOUR, HOUR, 30),
    }),
  ),
  storeLatencyMs: pick(0, 0, 5),
  announcedClock: rarely,
  jitterSeed: upTo(1000),
  steps: fc.array(step, { minLength: 1, maxLength: 30, size: 'max' }),
});
export type Scenario = Drawn<typeof scenarios>;
