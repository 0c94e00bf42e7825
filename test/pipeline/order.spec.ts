import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, NotFoundException } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  currentCall,
  Degrade,
  Fallback,
  Idempotent,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { bootService, platforms, serve } from '../support/app.js';
import { advance, failure, never, track } from '../support/async.js';

@Injectable()
class Payments {
  runs = 0;
  gateway: () => Promise<string> = async () => 'paid';

  // Written in the opposite of the order that they apply in.
  @Timeout({ attempt: '2s', total: '10s' })
  @Bulkhead({ maxConcurrent: 20 })
  @CircuitBreaker({ name: 'payments', minimumCalls: 3 })
  @Retry({ attempts: 5, backoff: { delay: 100, factor: 1, jitter: 'none' } })
  @Idempotent({ key: (id: string) => id })
  @Fallback('markPending')
  async charge(_id: string): Promise<string> {
    this.runs++;
    return this.gateway();
  }

  async markPending(_error: unknown, id: string) {
    return `${id} pending${currentCall().signal.aborted ? ' (aborted)' : ''}`;
  }
}

describe('the pipeline', () => {
  it('has one order, however the decorators are written', async () => {
    const { resilience } = await bootService(Payments);
    expect(resilience.snapshot().methods[0].pipeline.map(({ kind }) => kind)).toEqual([
      'fallback',
      'totalTimeout',
      'idempotent',
      'retry',
      'circuitBreaker',
      'bulkhead',
      'attemptTimeout',
    ]);
  });

  it('counts each attempt in the breaker, whose opening ends the retries', async () => {
    const { service, resilience } = await bootService(Payments);
    jest.useFakeTimers();
    service.gateway = () => Promise.reject(new Error('down'));
    const call = track(service.charge('a'));
    await advance(50);
    expect(resilience.bulkhead('Payments.charge').active).toBe(0);
    await advance(150);
    expect(call.value).toBe('a pending');
    expect(service.runs).toBe(3);
    expect(resilience.circuitBreaker('payments').state).toBe('open');
  });

  it('counts a hung attempt as a failure, and gives the fallback a fresh signal', async () => {
    const { service, resilience } = await bootService(Payments);
    jest.useFakeTimers();
    service.gateway = never;
    const call = track(service.charge('a'));
    await advance(6200);
    expect(call.value).toBe('a pending');
    expect(resilience.circuitBreaker('payments').state).toBe('open');
  });

  it('never stores the fallback as the idempotent result', async () => {
    const { service, resilience } = await bootService(Payments);
    resilience.circuitBreaker('payments').trip();
    expect(await service.charge('a')).toBe('a pending');
    resilience.circuitBreaker('payments').reset();
    expect([await service.charge('a'), await service.charge('a')]).toEqual(['paid', 'paid']);
    expect(service.runs).toBe(1);
  });

  it('lets a 404 through every layer untouched', async () => {
    const { service, events } = await bootService(Payments);
    const missing = new NotFoundException();
    service.gateway = () => Promise.reject(missing);
    expect(await failure(service.charge('a'))).toBe(missing);
    expect(service.runs).toBe(1);
    expect(events).toEqual([]);
  });

  it.each(platforms)('tries @Degrade after @Fallback, on %s', async (platform) => {
    @Controller()
    class Home {
      @Fallback(() => Promise.reject(new Error('also down')))
      @Degrade((error: Error) => ({ after: error.message }), { label: 'minimal' })
      @Get('home')
      async home() {
        throw new Error('down');
      }
    }
    const { get } = await serve(platform, { controllers: [Home] });
    const response = await get('/home');
    expect(await response.json()).toEqual({ after: 'also down' });
    expect(response.headers.get('x-degraded')).toBe('minimal');
  });
});
