import { AsyncLocalStorage } from 'node:async_hooks';
import { Readable } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import { Post, Res } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  classify,
  Coalesce,
  type CoalesceOptions,
  compose,
  currentCall,
  degradations,
  Fallback,
  Idempotent,
  permanent,
  Priority,
  Resilience,
  Retry,
  Signal,
  Timeout,
  TimeoutPolicy,
  withTenant,
} from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { Observable } from 'rxjs';
import { boot } from '../support/app.js';
import { advance, deferred, delay, failure, never, track } from '../support/async.js';
import { inspectors } from '../support/inspect.js';
import { logged } from '../support/logs.js';
import { after, down, rejecting } from '../support/protect.js';

const key = (_work: unknown, id: unknown = 1) => id;
const coalesce = (options: CoalesceOptions = {}) => Coalesce({ key, ...options });
const twice = { attempts: 2, backoff: () => 10 };

async function shared(decorators: any[] = [coalesce()], options = {}, imports: any[] = []) {
  const signals: AbortSignal[] = [];
  class Prices {
    async load(work: () => unknown, _id?: unknown, @Signal() signal?: AbortSignal): Promise<any> {
      signals.push(signal!);
      return work();
    }

    @Fallback({ value: 'spare' }, { label: 'spare' })
    async degraded() {
      return after(10, down)();
    }

    @Retry(twice)
    async retried(work: () => unknown) {
      return work();
    }

    @Idempotent({ key: (id) => id, fingerprint: false, onUnknown: 'refuse' })
    async once(_id: string, work: () => unknown) {
      return work();
    }
  }
  const plain = Object.getOwnPropertyDescriptor(Prices.prototype, 'load');
  Object.defineProperty(
    Prices.prototype,
    'load',
    Reflect.decorate(decorators, Prices.prototype, 'load', plain),
  );
  const booted = await boot({ imports, providers: [Prices] }, options);
  if (imports.length === 0) jest.useFakeTimers();
  const prices = booted.app.get(Prices);
  const load = (work: () => unknown, id?: unknown, signal?: AbortSignal) =>
    track(prices.load(work, id, signal));
  return { ...booted, prices, load, signals, runs: () => signals.length };
}

describe('concurrent calls', () => {
  it('share one run for each key, and a later call makes its own', async () => {
    const { load, runs, events } = await shared();
    const calls = [1, 1, 2, 1].map((id, index) =>
      load(
        after(10, () => index),
        id,
      ),
    );
    await advance(10);
    calls.push(load(() => 'later'));
    await advance();
    expect([calls.map(({ value }) => value), runs()]).toEqual([[0, 0, 2, 0, 'later'], 3]);
    const event = { type: 'coalesced', policy: 'Prices.load', method: 'Prices.load' };
    expect(events).toEqual([event, event]);
  });

  it('share its retries, its slot and one entry in its breaker', async () => {
    const decorators = [coalesce(), Retry(twice), Bulkhead(1), CircuitBreaker({ minimumCalls: 3 })];
    const { load, runs, resilience } = await shared(decorators);
    const work = () => (currentCall().attempt === 1 ? down() : 'second');
    const calls = [load(work), load(work)];
    await advance(5);
    calls.push(load(work));
    await advance(5);
    expect([calls.map(({ value }) => value), runs()]).toEqual([Array(3).fill('second'), 2]);
    expect(resilience.circuitBreaker('Prices.load').state).toBe('closed');
  });

  it('each go on in their own async context, with their own fallback', async () => {
    const storage = new AsyncLocalStorage<string>();
    const { load } = await shared([Fallback(() => storage.getStore()), coalesce()]);
    const calls = ['a', 'b'].map((name) => storage.run(name, () => load(after(10, down))));
    await advance(10);
    expect(calls.map(({ value }) => value)).toEqual(['a', 'b']);
  });

  it.each<[string, CoalesceOptions, unknown[], number]>([
    ['past maxKeys', { maxKeys: 1 }, [1, 2, 2, 1], 3],
    ['past maxWaiters', { maxWaiters: 2 }, [1, 1, 1, 1], 2],
    ['without a key', {}, [null, null], 2],
    ['with keys that only look alike', {}, [1, '1', [1]], 3],
    ['with a key that cannot be read', {}, [never(), never()], 2],
    ['with a key that rejects', { key: down }, [1, 1], 2],
    ['with a key that throws', { key: (_work, id) => id.missing.field }, [1, 1], 2],
  ])('still succeed %s', async (_name, options, ids, expected) => {
    const { load, runs } = await shared([coalesce(options)]);
    const calls = ids.map((id) =>
      load(
        after(10, () => 'ok'),
        id,
      ),
    );
    await advance(10);
    expect([calls.map(({ value }) => value), runs()]).toEqual([ids.map(() => 'ok'), expected]);
  });

  it('share nothing across tenants or instances, and the run keeps its tenant', async () => {
    const { load, prices } = await shared();
    const work = after(10, () => currentCall().tenant);
    const calls = ['acme', 'globex', 'acme'].map((tenant) => withTenant(tenant, () => load(work)));
    const other = new (prices.constructor as any)();
    calls.push(withTenant('acme', () => track(other.load(() => 'other'))));
    await advance(10);
    expect(calls.map(({ value }) => value)).toEqual(['acme', 'globex', 'acme', 'other']);
  });
});

describe('each waiter', () => {
  it('has its own deadline, of which the run is free', async () => {
    const { load, signals } = await shared([Timeout({ total: 100 }), coalesce()]);
    const first = load(after(150, () => currentCall().remainingMs));
    await advance(60);
    const second = load(never);
    await advance(90);
    expect(first.error).toMatchObject({ code: 'TIMEOUT', started: true });
    expect([second.value, signals.map(({ aborted }) => aborted)]).toEqual([Infinity, [false]]);
  });

  it('may leave, and the work stops when the last has', async () => {
    const { load, signals, resilience } = await shared();
    const callers = [new AbortController(), new AbortController()];
    const calls = callers.map(({ signal }) => load(never, 1, signal));
    const seen = [];
    for (const [index, caller] of callers.entries()) {
      caller.abort(`left ${index}`);
      await advance();
      seen.push([calls[index].error, signals[0].aborted]);
    }
    expect(seen).toEqual([
      ['left 0', false],
      ['left 1', true],
    ]);
    expect(resilience.snapshot().coalescers).toEqual([
      { policy: 'Prices.load', running: 0, waiting: 0 },
    ]);
  });

  it("is not failed by a signal among the first caller's arguments", async () => {
    const { prices } = await shared([coalesce({ key: () => 1 })]);
    const caller = new AbortController();
    const work = after(10, () => caller.signal.throwIfAborted());
    const first = track(prices.load(work, { signal: caller.signal }));
    const second = track(prices.load(() => 'own'));
    caller.abort();
    await advance(10);
    expect([first.error.name, second.value]).toEqual(['AbortError', 'own']);
  });

  it("is not shed for the first caller's low priority", async () => {
    class Stock {
      @Coalesce({ key: (id) => id })
      @Bulkhead({ maxConcurrent: 1, maxQueue: 1 })
      async read(id: string) {
        return delay(10).then(() => id);
      }

      @Priority('low')
      async low() {
        return this.read('tea');
      }

      @Priority('critical')
      async critical() {
        return this.read('tea');
      }
    }
    const stock = (await boot({ providers: [Stock] })).app.get(Stock);
    jest.useFakeTimers();
    const calls = [stock.read('busy'), stock.low(), stock.critical(), stock.read('milk')].map(
      track,
    );
    await advance(100);
    expect(calls.map(({ value }) => value)).toEqual(['busy', undefined, 'tea', undefined]);
  });

  it('is told of the fallbacks in the run', async () => {
    const { prices } = await shared();
    const ask = () => prices.load(() => prices.degraded()).then(degradations);
    const calls = [1, 2].map(() => track(prices.retried(ask)));
    await advance(10);
    expect(calls.map(({ value }) => value)).toEqual([['spare'], ['spare']]);
  });

  it('does not retry what the run has given up on', async () => {
    const { prices, runs } = await shared([coalesce(), Retry(twice)]);
    const calls = [1, 2].map(() => track(prices.retried(() => prices.load(down))));
    await advance(100);
    expect([calls.map(({ state }) => state), runs()]).toEqual([['rejected', 'rejected'], 2]);
  });

  it('is in doubt if the run is', async () => {
    const { prices } = await shared();
    const refuse = rejecting({ response: { status: 429 } });
    const pay = (id: string) =>
      track(prices.once(id, () => prices.load(after(10, down)).catch(refuse)));
    ['a', 'b'].map(pay);
    await advance(10);
    const again = ['a', 'b'].map(pay);
    await advance();
    expect(again.map(({ error }) => error.code)).toEqual(
      Array(2).fill('IDEMPOTENCY_OUTCOME_UNKNOWN'),
    );
  });

  it('never repeats an effect under another downstream key', async () => {
    const { prices } = await shared();
    const keys = new Set<string>();
    const charge = () => (keys.add(currentCall().idempotencyKey('charge')), after(5, down)());
    const calls = [1, 2].map(() => track(prices.retried(() => prices.load(charge))));
    await advance(100);
    expect([calls.map(({ state }) => state), keys.size]).toEqual([['rejected', 'rejected'], 1]);
  });
});

describe('no caller gets an object that another may change', () => {
  class Basket {
    items = ['tea'];
  }

  it('as results are copies, with their classes', async () => {
    const { prices } = await shared();
    const original = new Basket();
    const take = () => prices.load(after(10, () => original)).then((it) => [it, it.items.pop()]);
    const all = track(Promise.all([take(), take(), take()]));
    await advance(10);
    expect(all.value).toEqual(Array(3).fill([expect.any(Basket), 'tea']));
    expect(all.value!.map(([it]) => it === original)).toEqual([true, false, false]);
  });

  it('and so are errors, which are classified as before', async () => {
    const { load } = await shared();
    const error = permanent(
      Object.assign(new RangeError('declined'), { response: new Response() }),
    );
    const [first, second] = [1, 2].map(() => load(after(10, rejecting(error))));
    await advance(10);
    expect([first.error === error, second.error === error]).toEqual([true, false]);
    expect(second.error).toBeInstanceOf(RangeError);
    expect([second.error.message, classify(second.error)]).toEqual(['declined', 'permanent']);
  });

  it('but a frozen constant stays itself', async () => {
    const { load } = await shared();
    const OK = Object.freeze({ name: 'ok' });
    const calls = [1, 2].map(() => load(after(10, () => ({ status: OK }))));
    await advance(10);
    expect(calls.map(({ value }) => value.status === OK)).toEqual([true, true]);
  });

  it('nor the body on the stream of an error, and a DOMException still works', async () => {
    const { load } = await shared();
    const response = Object.assign(Readable.from([]), { body: { items: [] } });
    const errors = [
      Object.assign(new Error('404'), { response }),
      new DOMException('late', 'TimeoutError'),
    ];
    const [[, got], [, timeout]] = errors.map((error, id) =>
      [1, 2].map(() => load(after(10, rejecting(error)), id)),
    );
    await advance(10);
    got.error.response.body.items.push('tea');
    expect([response.body.items, timeout.error.name]).toEqual([[], 'TimeoutError']);
  });

  const secrets = new WeakMap();
  class Hidden {
    constructor() {
      secrets.set(this, 1);
    }
    get secret() {
      return secrets.get(this);
    }
  }
  class Bound extends Basket {
    add = (item: string) => this.items.push(item);
  }

  it.each([Hidden, Bound])('so each runs by itself for a %p', async (type) => {
    const { load, runs } = await shared();
    [1, 2].map(() => load(after(10, () => new type())));
    await advance(20);
    expect(runs()).toBe(2);
  });

  it('so each runs by itself for a result that cannot be copied', async () => {
    const { load } = await shared();
    const calls = [1, 2, 3].map(() => load(after(10, () => new Response('body'))));
    await advance(20);
    expect(new Set(calls.map(({ value }) => value.body)).size).toBe(3);
    expect(logged(/A result of Prices.load is not shared/)).toHaveLength(1);
  });
});

describe('no call waits for ever', () => {
  it('on its own run, or on one that waits for it', async () => {
    const { load, prices } = await shared();
    const asks = (id: number) => after(10, () => prices.load(() => `inner ${id}`, id));
    const calls = [load(asks(1), 1), load(asks(3), 2), load(asks(2), 3)];
    await advance(10);
    expect(calls.map(({ value }) => value)).toEqual(['inner 1', 'inner 2', 'inner 2']);
  });

  it.each([0, 20])('on a run that needs its slot after %d ms', async (needsAfter) => {
    const pool = () => Bulkhead({ name: 'pool', maxConcurrent: 1, maxQueue: 5 });
    class Tree {
      @pool()
      async hold(work: () => unknown) {
        return work();
      }

      @Coalesce({ key: () => 1 })
      async load() {
        await delay(needsAfter);
        return this.hold(() => 'leaf');
      }
    }
    const tree = (await boot({ providers: [Tree] })).app.get(Tree);
    jest.useFakeTimers();
    const calls = [track(tree.hold(after(10, () => tree.load()))), track(tree.load())];
    await advance(100);
    expect(calls.map(({ value }) => value)).toEqual(['leaf', 'leaf']);
  });

  it('on a run that hangs under the deadlines of its callers', async () => {
    const { prices } = await shared();
    const hurried = compose(new TimeoutPolicy(100));
    const calls = [];
    for (const work of [never, ...Array(4).fill(() => 'fresh')]) {
      calls.push(track(hurried.execute(() => prices.load(work))));
      await advance(60);
    }
    expect(calls.at(-1).value).toBe('fresh');
  });

  it('on a run that hangs while callers keep coming', async () => {
    const { load, runs } = await shared([Timeout({ total: 100 }), coalesce()]);
    const calls = [load(never)];
    for (let call = 0; call < 5; call++) {
      await advance(60);
      calls.push(load(() => 'fresh'));
    }
    await advance();
    expect([calls.map(({ value }) => value).indexOf('fresh'), runs()]).toEqual([4, 3]);
  });
});

describe('its place', () => {
  it('is inside the total timeout, as a stage of a preset too', async () => {
    const presets = { api: { coalesce: { key }, timeout: { total: 100, attempt: 50 }, retry: 2 } };
    const { load, runs, resilience } = await shared([Resilience('api')], { presets });
    [1, 2].map(() => load(never));
    resilience.update('api', { coalesce: { maxKeys: 5 } });
    load(never);
    const kinds = resilience
      .snapshot()
      .methods.map(({ pipeline }) => pipeline.map(({ kind }) => kind).join());
    // The functions that a preset executes have no arguments to tell them apart.
    expect(kinds.slice(0, 2)).toEqual([
      'totalTimeout,retry,attemptTimeout',
      'totalTimeout,coalesce,retry,attemptTimeout',
    ]);
    expect([runs(), resilience.snapshot().coalescers]).toEqual([
      1,
      [{ policy: 'api', running: 1, waiting: 3 }],
    ]);
    await advance(100);
  });

  it.each<[RegExp, any[]]>([
    [/"key" is required outside a route/, [Coalesce()]],
    [/option "keys" is unknown/, [Coalesce({ keys: key } as any)]],
    [/@Idempotent already runs/, [coalesce(), Idempotent({ key: () => 1 })]],
    [
      /an Observable cannot be shared/,
      [coalesce(), Reflect.metadata('design:returntype', Observable)],
    ],
    [/each call of a POST route has its own effect/, [coalesce(), Post()]],
    [/takes @Res\(\)/, [coalesce(), Post(), (target, name) => Res()(target, name, 0)]],
  ])('fails the boot with %s', (message, decorators) =>
    expect(shared(decorators)).rejects.toThrow(message),
  );

  it('is not in a fetch client', () => {
    expect(() => createFetch({ coalesce: true } as any)).toThrow(/only the calls of a method/);
  });

  it('shows in the health check, metrics and dashboard', async () => {
    const { imports, inspect } = inspectors();
    const { app, prices } = await shared([coalesce()], {}, imports);
    const work = deferred();
    const calls = [1, 2].map(() => failure(prices.load(() => work.promise)));
    const { health, metrics, dashboard } = await inspect(app);
    work.reject(new Error('over'));
    await Promise.all(calls);
    expect(health).toMatchObject({
      status: 'up',
      coalescers: { 'Prices.load': { running: 1, waiting: 2 } },
    });
    expect(metrics['resilience.coalesce.waiting']).toEqual([{ policy: 'Prices.load', value: 2 }]);
    expect(metrics['resilience.events'].filter(({ value }) => value > 0)).toMatchObject([
      { type: 'coalesced', value: 1 },
    ]);
    expect(dashboard.flatMap(({ others }) => others)).toMatchObject([
      { label: 'Coalesce', states: [{ text: '2 waiting for 1 running' }] },
    ]);
  });
});
