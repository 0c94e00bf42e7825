import { readFileSync } from 'node:fs';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable } from '@nestjs/common';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { Bulkhead, CircuitBreaker } from 'nestjs-ballast';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-ballast/health';
import { RUNTIME } from '../../lib/nest/application/tokens.js';
import { boot, platforms, serve } from '../support/app.js';
import { advance, deferred, failure } from '../support/async.js';

const terminus = JSON.parse(readFileSync('node_modules/@nestjs/terminus/package.json', 'utf8'));
const DEGRADED = terminus.version.startsWith('11.') ? 'up' : 'degraded';

@Injectable()
class Backends {
  @CircuitBreaker('reviews')
  async reviews() {}

  @CircuitBreaker({ name: 'ledger', critical: true, minimumCalls: 1, openDuration: '5s' })
  async ledger() {
    throw new Error('down');
  }

  @CircuitBreaker({ name: 'hooks', partitionBy: (tenant) => tenant })
  @Bulkhead({ name: 'hooks', maxConcurrent: 1, partitionBy: (tenant) => tenant })
  async hook(_tenant: string, work?: Promise<void>) {
    await work;
  }

  @Bulkhead({ name: 'reports', maxConcurrent: 1, maxQueue: 1 })
  async report(work: Promise<void>) {
    await work;
  }
}

async function start() {
  const booted = await boot({ imports: [ResilienceHealthModule], providers: [Backends] });
  const indicator = booted.app.get(ResilienceHealthIndicator);
  return {
    ...booted,
    backends: booted.app.get(Backends),
    check: () => indicator.check().resilience,
  };
}

describe('ResilienceHealthIndicator', () => {
  it('is down for a critical breaker only until it is half-open, with no traffic', async () => {
    const { backends, check } = await start();
    jest.useFakeTimers();
    await failure(backends.ledger());
    expect(check().status).toBe('down');
    await advance(5000);
    expect(check()).toMatchObject({
      status: 'up',
      circuitBreakers: { ledger: { state: 'half-open' } },
    });
  });

  it('is degraded once a bulkhead and its queue are full', async () => {
    const { backends, check } = await start();
    const work = deferred();
    const calls = [backends.report(work.promise)];
    expect(check().status).toBe('up');
    calls.push(backends.report(work.promise));
    expect(check()).toMatchObject({
      status: DEGRADED,
      bulkheads: { reports: { active: 1, queued: 1, limit: 1 } },
    });
    work.resolve();
    await Promise.all(calls);
    expect(check().status).toBe('up');
  });

  it('counts partitions and names none', async () => {
    const { backends, check, resilience } = await start();
    const work = deferred();
    const call = backends.hook('acme', work.promise);
    resilience.circuitBreaker('hooks', 'globex').trip();
    expect(check()).toMatchObject({
      status: DEGRADED,
      circuitBreakers: { hooks: { partitions: 2, open: 1 } },
      bulkheads: { hooks: { partitions: 1, saturated: 1 } },
    });
    expect(JSON.stringify(check())).not.toMatch(/acme|globex/);
    work.resolve();
    await call;
  });

  it('is degraded while something is impaired', async () => {
    const { app, check } = await start();
    const { impairments } = app.get(RUNTIME).services;
    impairments.add('distributed-state');
    expect(check()).toMatchObject({ status: DEGRADED, impairments: ['distributed-state'] });
    impairments.clear();
    expect(check().status).toBe('up');
    expect(check()).not.toHaveProperty('impairments');
  });

  it('is down once shutdown has begun', async () => {
    const { app, check } = await start();
    await app.close();
    expect(check()).toMatchObject({ status: 'down', shuttingDown: true });
  });

  it.each(platforms)('goes into a terminus check on %s', async (platform) => {
    @Controller()
    class Health {
      constructor(
        private health: HealthCheckService,
        private indicator: ResilienceHealthIndicator,
      ) {}

      @Get('status')
      status() {
        return this.health.check([() => this.indicator.check()]);
      }
    }
    const { get, resilience } = await serve(platform, {
      imports: [TerminusModule, ResilienceHealthModule],
      controllers: [Health],
      providers: [Backends],
    });
    const status = async () => {
      const response = await get('/status');
      return [response.status, ((await response.json()) as any).details.resilience.status];
    };
    expect(await status()).toEqual([200, 'up']);
    resilience.circuitBreaker('reviews').trip();
    expect(await status()).toEqual([200, DEGRADED]);
    resilience.circuitBreaker('ledger').trip();
    expect(await status()).toEqual([503, 'down']);
    expect((await get('/health/live')).status).toBe(404);
  });
});
