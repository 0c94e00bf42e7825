import { describe, expect, it, jest } from '@jest/globals';
import {
  compose,
  createPolicy,
  Fallback,
  policyDecorator,
  Resilience,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import {
  createHooks,
  definePolicy,
  type Identity,
  named,
  ResilienceError,
  schema,
  sharingEntries,
  stateful,
  warning,
} from 'nestjs-ballast/contract';
import { boot, bootService } from '../support/app.js';
import { failure, never, track } from '../support/async.js';
import { inspectors } from '../support/inspect.js';
import { logged } from '../support/logs.js';

class OverBudgetError extends ResilienceError {
  constructor(policy: string) {
    super({ code: 'OVER_BUDGET', status: 503, policy, message: 'over', publicMessage: 'Busy' });
  }
}

class Wallet {
  used = 0;
  constructor(
    public settings,
    readonly identity: Identity,
  ) {}
  get idle() {
    return this.used === 0;
  }
  configure(settings) {
    this.settings = settings;
  }
}

const hooks = createHooks<Wallet>({ onEnd: (_call, wallet) => void wallet.used-- });
const parts = {
  key: 'wallet',
  decorator: 'Wallet',
  inside: 'retry',
  schema: schema.options({ ...sharingEntries, size: schema.optional(schema.wholeNumber(1), 1) }),
  shorthand: 'size',
  validate: ({ size }) => (size === 13 ? 'that is unlucky.' : undefined),
  state: { create: (settings, identity) => new Wallet(settings, identity) },
  create: (settings, { states }) => ({
    policy: stateful<any, Wallet>(states, settings, (wallet, call) => {
      if (wallet.used < wallet.settings.size) return (wallet.used++, call.admit(hooks, wallet));
      call.emit({ type: 'over-budget', ...named(wallet.identity) });
      return call.reject(new OverBudgetError(wallet.identity.policy));
    }),
  }),
  events: { 'over-budget': warning(({ policy }) => `${policy} is over its budget`) },
  inspect: {
    section: 'wallets',
    read: ({ used }) => ({ used }),
    metric: 'wallet',
    gauges: { used: { description: 'In use' } },
    health: ['used'],
    trouble: {
      name: 'empty',
      status: (it) => (it.used >= it.settings.size ? 'degraded' : undefined),
    },
    summarise: ({ used, settings }) => ({ text: `${used} spent`, load: used / settings.size }),
  },
  caption: { label: 'Purse' },
} satisfies Parameters<typeof definePolicy<any, Wallet, any>>[0];
const wallet = definePolicy<any, Wallet, any>(parts);
const WithWallet = policyDecorator(wallet);

class Api {
  @Fallback({ value: 'spare' })
  @Timeout('1m')
  @WithWallet({ name: 'own' })
  @Retry()
  async direct(work: () => unknown = never) {
    return work();
  }
}

describe("a user's definition", () => {
  it('takes its place in the chain, and its rejection is shed', async () => {
    const { service, resilience, events } = await bootService(Api);
    jest.useFakeTimers();
    track(service.direct());
    expect(await service.direct()).toBe('spare');
    expect(events.map(({ type }) => type)).toEqual(['over-budget', 'fallback']);
    expect(logged(/own is over its budget/)).toHaveLength(1);
    expect(resilience.snapshot().methods[0].pipeline.map(({ kind }) => kind)).toEqual([
      'fallback',
      'retry',
      'wallet',
      'attemptTimeout',
    ]);
  });

  it('shows in the snapshot, health, metrics and dashboard', async () => {
    const { imports, inspect } = inspectors();
    const { app, resilience } = await boot({ imports, providers: [Api] });
    await app
      .get(Api)
      .direct(async () => {
        const { health, metrics, dashboard } = await inspect(app);
        expect(resilience.snapshot()).toMatchObject({ wallets: [{ policy: 'own', used: 1 }] });
        expect(health).toMatchObject({ status: 'degraded', wallets: { own: { used: 1 } } });
        expect(metrics['resilience.wallet.used']).toEqual([{ policy: 'own', value: 1 }]);
        expect(dashboard).toMatchObject([
          {
            health: 'degraded',
            others: [{ label: 'Purse', states: [{ text: '1 spent', load: 1 }] }],
          },
        ]);
      })
      .then((result) => expect(result).toBeUndefined());
  });

  it('is a stage of presets and defaults, and keeps its state through an update', async () => {
    class Client {
      @Resilience('api')
      async call() {
        return never();
      }
    }
    const options: any = {
      definitions: [wallet],
      defaults: { wallet: '2' },
      presets: { api: { wallet: true } },
    };
    const { service, resilience } = await bootService(Client, options);
    for (let call = 0; call < 2; call++) track(service.call());
    expect((await failure(service.call())).code).toBe('OVER_BUDGET');
    resilience.update('api', { wallet: 3 } as any);
    track(service.call());
    expect((await failure(service.call())).code).toBe('OVER_BUDGET');
    expect(resilience.snapshot()).toMatchObject({ wallets: [{ policy: 'api', used: 3 }] });
  });

  it('goes inside another of the user, and beside one by its key', async () => {
    const plain = { ...parts, inspect: undefined, events: undefined };
    const definitions = [
      { ...plain, key: 'c', inside: 'a' },
      { ...plain, key: 'b' },
      { ...plain, key: 'a' },
    ];
    const options: any = { definitions, presets: { api: { a: true, b: true, c: true } } };
    const { resilience } = await boot({}, options);
    expect(resilience.snapshot().methods[0].pipeline.map(({ kind }) => kind)).toEqual([
      'a',
      'c',
      'b',
    ]);
  });

  it('leaves all as it was if its create throws in an update', async () => {
    const create = (settings, context) => {
      if (settings.size > 1) throw new Error('too large');
      return wallet.create(settings, context);
    };
    const definitions = [{ ...parts, inside: undefined, create }];
    const { resilience } = await boot({}, {
      definitions,
      presets: { api: { bulkhead: 10, wallet: 1 } },
    } as any);
    const before = resilience.snapshot();
    expect(() => resilience.update('api', { bulkhead: 1, wallet: 2 } as any)).toThrow('too large');
    expect(resilience.snapshot()).toEqual(before);
  });

  it('makes a policy for compose', async () => {
    const stack = compose(createPolicy(wallet, { name: 'own' }));
    track(stack.execute(never));
    expect(await failure(stack.execute(never))).toMatchObject({
      code: 'OVER_BUDGET',
      policy: 'own',
    });
  });

  it.each<[RegExp, any]>([
    [
      /has the section "bulkheads"/,
      { definitions: [{ ...parts, inspect: { section: 'bulkheads' } }] },
    ],
    [/presets\.api: option "wallet" is unknown/, { presets: { api: { wallet: 1 } } }],
    [
      /api\.wallet: option "size" must be/,
      { definitions: [wallet], presets: { api: { wallet: 0 } } },
    ],
    [
      /wallet of preset api: that is unlucky/,
      { definitions: [wallet], presets: { api: { wallet: 13 } } },
    ],
    [/another policy has the key "retry"/, { definitions: [{ ...parts, key: 'retry' }] }],
    [/"inside" must be one of: degrade/, { definitions: [{ ...parts, inside: 'breaker' }] }],
    [/"definitions" must be a list of what definePolicy returns/, { definitions: [WithWallet] }],
  ])('fails the boot with %s', async (message, options) => {
    await expect(boot({}, options)).rejects.toThrow(message);
  });
});
