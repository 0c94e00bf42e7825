import { describe, expect, it, jest } from '@jest/globals';
import { Bulkhead, OutboundRateLimit, Resilience } from 'nestjs-ballast';
import { boot } from '../support/app.js';
import { advance, failure, never, track } from '../support/async.js';
import { inspectors } from '../support/inspect.js';

const partitionBy = (tenant: string) => tenant;

async function limitedBy(decorators: MethodDecorator[], options = {}, imports: any[] = []) {
  const starts: [string, number][] = [];
  class Api {
    async call(tenant: string, work: () => unknown = never) {
      starts.push([tenant, performance.now()]);
      return work();
    }
  }
  const plain = Object.getOwnPropertyDescriptor(Api.prototype, 'call');
  Object.defineProperty(
    Api.prototype,
    'call',
    Reflect.decorate(decorators, Api.prototype, 'call', plain),
  );
  const booted = await boot({ imports, providers: [Api] }, options);
  if (imports.length === 0) jest.useFakeTimers();
  const api = booted.app.get(Api);
  /** For each call, the policy that turned it away, if one did. */
  const send = async (...tenants: string[]) => {
    const calls = tenants.map((tenant) => track(api.call(tenant)));
    await advance();
    return calls.map(({ error }) => error?.policy ?? 'in');
  };
  return { ...booted, api, send, starts };
}

describe('several bulkheads', () => {
  const tenant = (maxQueue = 0) =>
    Bulkhead({ name: 'tenant', maxConcurrent: 2, maxQueue, partitionBy });
  const all = () => Bulkhead({ name: 'all', maxConcurrent: 3 });

  it.each([[[tenant(), all()]], [[all(), tenant()]]])(
    'both hold, however they are written',
    async (decorators) => {
      const { send, resilience } = await limitedBy(decorators);
      expect(await send('a', 'a', 'a', 'b', 'b')).toEqual(['in', 'in', 'tenant', 'in', 'all']);
      expect(resilience.bulkhead('tenant', 'b').active).toBe(1);
    },
  );

  it("a tenant's queue holds none of the common slots", async () => {
    const { send, resilience } = await limitedBy([all(), tenant(10)]);
    await send('a', 'a', 'a', 'a');
    expect([resilience.bulkhead('all').active, await send('b')]).toEqual([2, ['in']]);
  });

  it('a nested call borrows both slots', async () => {
    const one = [
      Bulkhead({ name: 'x', maxConcurrent: 1 }),
      Bulkhead({ name: 'y', maxConcurrent: 1 }),
    ];
    const { api } = await limitedBy(one);
    expect(await api.call('a', () => api.call('a', () => 'inner'))).toBe('inner');
  });

  it("one may be a preset's", async () => {
    const decorators = [Resilience('api'), Bulkhead('api'), tenant()];
    const { send, resilience } = await limitedBy(decorators, { presets: { api: { bulkhead: 3 } } });
    expect(await send('a', 'a', 'a', 'b', 'b')).toEqual(['in', 'in', 'tenant', 'in', 'api']);
    resilience.update('api', { bulkhead: 4 });
    expect(await send('b')).toEqual(['in']);
  });

  it.each([
    [[tenant(), Bulkhead(5)]],
    [[Bulkhead({ maxQueue: 1 }), tenant(), all()]],
    [[all(), all()]],
  ])('each needs a name of its own', (decorators) =>
    expect(limitedBy(decorators)).rejects.toThrow(/given twice.*give each a `name`/),
  );
});

describe('several rate limits', () => {
  const limits = (maxWait = 0, interval = 1000) => [
    OutboundRateLimit({ name: 'all', limit: 3, interval, maxWait }),
    OutboundRateLimit({ name: 'tenant', limit: 2, interval: 1000, maxWait, partitionBy }),
  ];

  it("a call that the common limit refuses has not used its tenant's turn", async () => {
    const { send } = await limitedBy(limits(0, 100));
    expect(await send('a', 'a', 'a', 'b', 'b')).toEqual(['in', 'in', 'tenant', 'in', 'all']);
    await advance(100);
    expect(await send('b', 'b')).toEqual(['in', 'tenant']);
  });

  it("a wait for the common limit does not bunch a tenant's calls", async () => {
    const { send, starts } = await limitedBy(limits(20_000, 5000));
    await send('b', 'b', 'c', 'a', 'a', 'a');
    await advance(20_000);
    const times = starts.filter(([tenant]) => tenant === 'a').map(([, at]) => at - starts[0][1]);
    expect(times).toEqual([5000, 5000, 6000]);
  });
});

describe.each([
  ['bulkhead', (limit) => Bulkhead({ name: 'tier', maxConcurrent: limit, partitionBy })],
  [
    'rate limit',
    (limit) => OutboundRateLimit({ name: 'tier', limit, interval: '1m', partitionBy }),
  ],
])("a %s's limit that goes by its partition", (_kind, decorator) => {
  it('follows a change of tier', async () => {
    const tiers = { free: 1, paid: '2' };
    const { send } = await limitedBy([decorator((tenant) => tiers[tenant])]);
    expect(await send('free', 'free', 'paid', 'paid', 'paid')).toEqual([
      'in',
      'tier',
      'in',
      'in',
      'tier',
    ]);
    tiers.free = 2;
    expect(await send('free', 'free')).toEqual(['in', 'tier']);
  });

  it.each([undefined, 0, 1.5])('fails the call if it is %p', async (limit) => {
    const { api, starts } = await limitedBy([decorator(() => limit)]);
    expect((await failure(api.call('a'))).message).toMatch(
      /The limit that tier was given.*whole number/,
    );
    expect(starts).toEqual([]);
  });
});

it('such a limit must not be a promise, whose rejection ends no process', async () => {
  const maxConcurrent: any = () => Promise.reject(new Error('no tier'));
  const { api } = await limitedBy([Bulkhead({ maxConcurrent, partitionBy })]);
  expect((await failure(api.call('a'))).message).toMatch(/must answer synchronously/);
});

it('such a limit needs partitions', () =>
  expect(limitedBy([Bulkhead({ maxConcurrent: () => 1 })])).rejects.toThrow(/needs "partitionBy"/));

it('a rate limit shows in the snapshot, health, metrics and dashboard', async () => {
  const { imports, inspect } = inspectors();
  const limit = OutboundRateLimit({ name: 'maps', limit: 4, interval: '1h' });
  const { app, api, resilience } = await limitedBy([limit], {}, imports);
  await api.call('a', () => 1);
  const { health, metrics, dashboard } = await inspect(app);
  const state = { used: 1, queued: 0, limit: 4 };
  expect(resilience.snapshot().rateLimits).toEqual([{ policy: 'maps', ...state }]);
  expect(health).toMatchObject({ status: 'up', rateLimits: { maps: state } });
  expect(metrics['resilience.rate_limit.used']).toEqual([{ policy: 'maps', value: 1 }]);
  expect(dashboard[0].others).toMatchObject([
    { label: 'Rate limit', states: [{ text: '1 of 4 used' }] },
  ]);
});
