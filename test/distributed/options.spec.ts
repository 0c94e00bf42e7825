import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Bulkhead, CircuitBreakerPolicy, OutboundRateLimitPolicy } from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import { boot, bootService } from '../support/app.js';
import { failure, never } from '../support/async.js';

const NEEDS_STATE = /option "distributed" needs .*new RedisDistributedState\(client\)/;
const client = { evalsha: never, eval: never };

@Injectable()
class Reports {
  @Bulkhead({ maxConcurrent: 1, distributed: true })
  async render() {
    return 'rendered';
  }
}

describe('distributed, with no distributedState', () => {
  it('fails boot, naming the method', async () => {
    const { message } = await failure(bootService(Reports));
    expect(message).toContain('@Bulkhead on Reports.render');
    expect(message).toMatch(NEEDS_STATE);
  });

  it.each([
    { circuitBreaker: { distributed: true } },
    { outboundRateLimit: { limit: 1, interval: '1s', distributed: true } },
  ])('fails boot for the preset %j', async (dep) => {
    await expect(boot({}, { presets: { dep } })).rejects.toThrow(NEEDS_STATE);
  });

  it('is refused by update, which changes nothing', async () => {
    const { resilience } = await boot({}, { presets: { dep: { bulkhead: 2 } } });
    const bulkhead = { maxConcurrent: 5, distributed: true };
    expect(() => resilience.update('dep', { bulkhead })).toThrow(NEEDS_STATE);
    expect(resilience.bulkhead('dep').limit).toBe(2);
  });

  it('is refused by policies and clients that have no application', () => {
    const distributed = true;
    expect(() => new CircuitBreakerPolicy({ distributed })).toThrow(NEEDS_STATE);
    expect(() => new OutboundRateLimitPolicy({ limit: 1, interval: 1, distributed })).toThrow(
      NEEDS_STATE,
    );
    expect(() => createFetch({ circuitBreaker: { distributed } })).toThrow(NEEDS_STATE);
  });

  it('keeps a local limit on a plain instance, as in a unit test', async () => {
    const reports = new Reports();
    const [first, second] = await Promise.allSettled([reports.render(), reports.render()]);
    expect(first).toMatchObject({ value: 'rendered' });
    expect(second).toMatchObject({ reason: { code: 'BULKHEAD_FULL' } });
  });
});

describe('distributedState', () => {
  it('refuses a bare client without printing it', async () => {
    const distributedState: any = { ...client, options: { password: 'hunter2' } };
    const { message } = await failure(boot({}, { distributedState }));
    expect(message).toContain('new RedisDistributedState(client)');
    expect(message).not.toContain('hunter2');
  });

  it('refuses a URL without printing it', async () => {
    const url: any = 'redis://:hunter2@127.0.0.1';
    expect(() => new RedisDistributedState(url)).toThrow(/first argument must be a client/);
    expect((await failure(boot({}, { distributedState: url }))).message).not.toContain('hunter2');
  });

  it.each([
    [{ timeout: 'soon' }, /"timeout"/],
    [{ prefix: 'a{}:' }, /empty hash tag/],
    [{ keyPrefix: 'a' }, /"keyPrefix"/],
  ])('refuses %j', (options: any, message) => {
    expect(() => new RedisDistributedState(client, options)).toThrow(message);
  });

  it('does not go with a critical breaker', async () => {
    const distributedState = new RedisDistributedState(client);
    const dep = { circuitBreaker: { critical: true, distributed: true } };
    await expect(boot({}, { distributedState, presets: { dep } })).rejects.toThrow(
      /"critical" cannot go with "distributed"/,
    );
  });
});
