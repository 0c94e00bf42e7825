import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import type { ResilienceModuleOptions } from 'nestjs-ballast';
import { type RedisClient, RedisDistributedState } from 'nestjs-ballast/redis';
import { boot } from '../support/app.js';
import { deferred, track } from '../support/async.js';
import { type RedisServer, startRedis } from '../support/redis.js';

export type Preset = NonNullable<ResilienceModuleOptions['presets']>[string];

export const newPrefix = () => `${randomUUID()}:`;

/** One server for the tests of the enclosing `describe`. */
export function useRedis() {
  const redis = {} as RedisServer;
  beforeAll(async () => void Object.assign(redis, await startRedis()));
  afterAll(() => redis.stop());
  return redis;
}

export const outage = () => Promise.reject(Object.assign(new Error('down'), { status: 503 }));

/** One application, whose preset `dep` stands for the dependency. */
export async function instance(
  client: RedisClient,
  dep: Preset,
  // Long by default, so that a loaded machine does not pass for an outage.
  { prefix = 'test:', timeout = '10s', imports = [] as any[] } = {},
) {
  const distributedState = new RedisDistributedState(client, { prefix, timeout });
  const booted = await boot({ imports }, { distributedState, presets: { dep } });
  const { resilience, events } = booted;
  const call = <T>(work: () => T | Promise<T>, signal?: AbortSignal) =>
    resilience.preset('dep').execute(work, { signal });
  return {
    ...booted,
    call,
    /** `ok`, or the error's code or message. */
    outcome: (work: () => unknown = () => undefined): Promise<string> =>
      call(work).then(
        () => 'ok',
        (error) => error.code ?? error.message,
      ),
    /** Starts a call that runs until `finish` or `fail`. */
    hold(signal?: AbortSignal) {
      const { promise, resolve, reject } = deferred();
      const held = { started: false, finish: resolve, fail: reject };
      const work = () => ((held.started = true), promise);
      return Object.assign(held, { result: track(call(work, signal)) });
    },
    get breaker() {
      return resilience.circuitBreaker('dep');
    },
    count: (type: string) => events.filter((event) => event.type === type).length,
  };
}

export type Instance = Awaited<ReturnType<typeof instance>>;

export function tally(outcomes: string[]) {
  const counts: Record<string, number> = {};
  for (const outcome of outcomes) counts[outcome] = (counts[outcome] ?? 0) + 1;
  return counts;
}
