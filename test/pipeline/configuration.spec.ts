import { describe, expect, it } from '@jest/globals';
import { Timeout as ScheduleTimeout } from '@nestjs/schedule';
import {
  Bulkhead,
  CircuitBreaker,
  Degrade,
  Fallback,
  Hedge,
  Idempotent,
  OutboundRateLimit,
  Priority,
  Resilience,
  ResilienceModule,
  type ResilienceModuleOptions,
  Retry,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import { boot, bootService } from '../support/app.js';
import { failure } from '../support/async.js';
import { logged } from '../support/logs.js';

/** Boots a class whose methods a, b, c… carry these decorators. */
async function bootWith(methods: any[][], options?: ResilienceModuleOptions) {
  class Api {}
  methods.forEach((decorators, index) => {
    const key = 'abcd'[index];
    const descriptor = { value: async (work = () => 1) => work(), configurable: true };
    Object.defineProperty(
      Api.prototype,
      key,
      Reflect.decorate(decorators, Api.prototype, key, descriptor),
    );
  });
  const booted = await bootService<any>(Api, options);
  const link = (method: string, kind: string) =>
    booted.resilience
      .snapshot()
      .methods.find((it) => it.method === `Api.${method}`)!
      .pipeline.find((it) => it.kind === kind);
  return { ...booted, link };
}

describe('settings', () => {
  const options = {
    defaults: {
      retry: { attempts: 9, backoff: { delay: 1, factor: 3 } },
      bulkhead: 99,
      timeout: '7s',
    },
    presets: {
      api: {
        retry: { attempts: '5', backoff: { maxDelay: '1 s' } },
        circuitBreaker: { minimumCalls: 2 },
      },
    },
  };

  it('come field by field from the decorator, the preset, then the defaults', async () => {
    const { link } = await bootWith(
      [[Resilience('api'), Retry({ attempts: undefined, backoff: { delay: '2ms' } }), Timeout()]],
      options,
    );
    expect(link('a', 'retry')!.settings).toMatchObject({
      attempts: 5,
      backoff: { delay: 2, factor: 3, maxDelay: 1000, jitter: 'full' },
    });
    expect(link('a', 'attemptTimeout')!.settings.limit).toBe(7000);
    expect(link('a', 'bulkhead')).toBeUndefined();
  });

  it("share a preset's state under its name, unless a decorator overrides them", async () => {
    const { link } = await bootWith(
      [
        [Resilience('api'), Retry(2)],
        [Resilience('api', { name: 'eu' })],
        [Resilience('api'), CircuitBreaker({ minimumCalls: 3 })],
        [CircuitBreaker('api')],
      ],
      options,
    );
    expect([...'abcd'].map((method) => link(method, 'circuitBreaker')!.name)).toEqual([
      'api',
      'eu',
      'Api.c',
      'api',
    ]);
    expect(link('a', 'retry')!.name).toBe('api');
    expect(link('d', 'circuitBreaker')!.settings.minimumCalls).toBe(2);
  });

  it('are shared with preset().execute', async () => {
    const { service, resilience } = await bootWith([[Resilience('api')]], options);
    await failure(resilience.preset('api').execute(() => Promise.reject(new Error('down'))));
    expect((await failure(service.a())).code).toBe('CIRCUIT_OPEN');
    expect(() => resilience.preset('apo')).toThrow(/presets are: api/);
    expect(() => resilience.circuitBreaker('apo')).toThrow(/names in use are: api/);
  });

  it('reach a bare name from wherever they are given, in any spelling', async () => {
    const { link } = await bootWith([
      [Bulkhead('pool')],
      [Bulkhead({ name: 'pool', maxConcurrent: 3, queueTimeout: '1s' })],
      [Bulkhead({ name: 'pool', maxConcurrent: '3', queueTimeout: 1000, maxQueue: 0 })],
    ]);
    expect(link('a', 'bulkhead')!.settings).toMatchObject({ maxConcurrent: 3, queueTimeout: 1000 });
  });
});

describe('a mistake', () => {
  const key = () => 'k';
  it.each<[RegExp, () => any[][]]>([
    [
      /@Timeout on Api\.a: option "attempt" must be a duration.*2147483648/,
      () => [[Timeout(2 ** 31)]],
    ],
    [
      /@Timeout on Api\.a: option "total" must be a duration.*NaN/,
      () => [[Timeout({ total: NaN })]],
    ],
    [/@Timeout on Api\.a: it needs a duration/, () => [[Timeout()]]],
    [/"attempt\.max" is required/, () => [[Timeout({ attempt: { min: 5 } })]]],
    [/"attempt\.min" is more than/, () => [[Timeout({ attempt: { min: 5, max: 2 } })]]],
    [/"attempt" is given twice/, () => [[Timeout(1), Timeout(2)]]],
    [
      /@Retry on Api\.a: option "retries" is unknown.*attempts/,
      () => [[Retry({ retries: 3 } as any)]],
    ],
    [/"attempts" must be a whole number.*is 0/, () => [[Retry(0)]]],
    [/"attempts" must be a whole number.*'2s'/, () => [[Retry('2s')]]],
    [
      /"backoff\.jitter" must be one of 'full'/,
      () => [[Retry({ backoff: { jitter: true as any } })]],
    ],
    [/"backoff\.delay" is more than/, () => [[Retry({ backoff: { delay: '1m' } })]]],
    [/"backoff" must be an object with any of: delay/, () => [[Retry({ backoff: '1s' as any })]]],
    [
      /"failureRateThreshold" must be a percentage.*not 0\.5/,
      () => [[CircuitBreaker({ failureRateThreshold: 0.5 })]],
    ],
    [/"critical" cannot go with/, () => [[CircuitBreaker({ critical: true, partitionBy: key })]]],
    [/"maxConcurrent" must be a whole number.*''/, () => [[Bulkhead({ maxConcurrent: '' })]]],
    [/"maxConcurrent" must be a whole number.*'1,000'/, () => [[Bulkhead('1,000')]]],
    [/"delay" must be a duration.*'1m30s'/, () => [[Hedge('1m30s')]]],
    [/"interval" is required/, () => [[OutboundRateLimit({ limit: 5 })]]],
    [/@Priority on Api\.a.*one of 'low'/, () => [[Priority('high' as any)]]],
    [/@Hedge on Api\.a.*@Idempotent/, () => [[Hedge(5), Idempotent({ key })]]],
    [/@Fallback on Api\.a: the class has no method "nope"/, () => [[Fallback('nope') as any]]],
    [/its own fallback/, () => [[Fallback('a') as any]]],
    [/its source must be/, () => [[Fallback({ cached: '1m' } as any)]]],
    [/"key" is required outside a route/, () => [[Fallback({ stale: '1m' })]]],
    [/@Degrade on Api\.a.*Use @Fallback/, () => [[Degrade(key)]]],
    [/class with a degrade/, () => [[Degrade(class {} as any)]]],
    [/@Resilience on Api\.a: there is no preset "nope"/, () => [[Resilience('nope')]]],
    [
      /@Signal on Api\.a: it does nothing alone/,
      () => [[(target, name) => Signal()(target, name, 0)]],
    ],
    [
      /on Api\.b: "x" is configured in two ways: option "minimumCalls".*Api\.a/,
      () => [
        [CircuitBreaker({ name: 'x', minimumCalls: 1 })],
        [CircuitBreaker({ name: 'x', minimumCalls: 2 })],
      ],
    ],
    [
      /two ways: option "partitionBy"/,
      () => [[Bulkhead({ name: 'x', partitionBy: key })], [Bulkhead('x')]],
    ],
  ])('fails the boot with %s', async (message, methods) => {
    await expect(bootWith(methods())).rejects.toThrow(message);
  });

  it.each<[RegExp, any]>([
    [/option "preset" is unknown.*presets/, { preset: {} }],
    [
      /presets\.api: option "breaker" is unknown.*circuitBreaker/,
      { presets: { api: { breaker: {} } } },
    ],
    [/presets\.api\.timeout: option "attempt".*'soon'/, { presets: { api: { timeout: 'soon' } } }],
    [
      /presets\.api\.bulkhead: it takes settings, not a name/,
      { presets: { api: { bulkhead: 'ten' } } },
    ],
    [/defaults\.retry: option "attempts"/, { defaults: { retry: -1 } }],
    [/"permanentErrors" must be a list of classes/, { permanentErrors: [undefined] }],
  ])("in the module's options fails with %s", async (message, options) => {
    await expect(boot({}, options)).rejects.toThrow(message);
  });

  it.each([ResilienceModule, ResilienceModule.forRoot({ defaults: { retry: 2 } })])(
    'of importing the module again is refused (%#)',
    async (again) => {
      await expect(boot({ imports: [again] })).rejects.toThrow(/imported more than once/);
    },
  );

  it('on a generator that is not async is refused', () => {
    const pages = { *value() {} };
    expect(() => Retry()(class Api {}.prototype, 'pages', pages)).toThrow(
      /Api\.pages: a generator/,
    );
  });

  it('on a property is refused', () => {
    expect(() => (Retry() as any)(class Api {}.prototype, 'field')).toThrow(
      /Api\.field.*goes on a method/,
    );
  });
});

describe('the boot warns', () => {
  it('once, of the methods that have no timeout', async () => {
    await bootWith([
      [Retry()],
      [Bulkhead()],
      [Retry(), Timeout({ total: 5 })],
      [Fallback({ value: 1 })],
    ]);
    expect(logged(/No timeout/)).toEqual([expect.stringContaining('on Api.a, Api.b. ')]);
  });

  it("of @nestjs/schedule's @Timeout", async () => {
    await bootWith([[ScheduleTimeout(1000), Retry()]]);
    expect(logged(/Api\.a carries the @Timeout of @nestjs\/schedule/)).toHaveLength(1);
  });
});
