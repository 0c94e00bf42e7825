import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, UseGuards } from '@nestjs/common';
import { CircuitBreaker, Coalesce, currentCall, Fallback } from 'nestjs-ballast';
import { type Platform, platforms, serve } from '../support/app.js';
import { deferred, failure, until } from '../support/async.js';
import { signIn } from '../tenants/support.js';

const as = (user: object) => ({ headers: { 'x-trace-user': JSON.stringify(user) } });

async function shop(platform: Platform, options = {}) {
  const answer = deferred();
  const signals: AbortSignal[] = [];
  const run = async () => {
    const id = signals.push(currentCall().signal);
    await answer.promise;
    return `run ${id}`;
  };

  @Injectable()
  class Prices {
    @Coalesce({ key: () => 'tea' })
    @CircuitBreaker('prices')
    price() {
      return run();
    }

    @Fallback({ value: 'spare' }, { label: 'spare' })
    optional() {
      return run();
    }
  }

  @Controller()
  @UseGuards(signIn)
  class Routes {
    constructor(private readonly prices: Prices) {}

    @Get('own')
    @Coalesce()
    own() {
      return this.prices.optional();
    }

    @Get('public')
    @Coalesce({ public: true })
    public() {
      return run();
    }

    @Get('provider')
    provider() {
      return this.prices.price();
    }
  }

  const app = await serve(platform, { controllers: [Routes], providers: [Prices] }, options);
  const waiting = () =>
    app.resilience.snapshot().coalescers.reduce((sum, it) => sum + it.waiting, 0);
  /** Sends requests one after another, and leaves them all waiting. */
  const send = async (path: string, inits: RequestInit[]) => {
    const responses: Promise<Response>[] = [];
    for (const init of inits) {
      responses.push(app.get(path, init));
      await until(() => waiting() === responses.length);
    }
    return responses;
  };
  return { ...app, answer, signals, send, waiting };
}

describe.each(platforms)('on %s', (platform) => {
  const users = [
    { id: 1, tenantId: 'acme' },
    { id: 1, tenantId: 'acme' },
    { id: 2, tenantId: 'acme' },
    { id: 1, tenantId: 'globex' },
  ];

  it.each([
    ['/own', [1, 1, 2, 3]],
    ['/public', [1, 1, 1, 2]],
    ['/provider', [1, 1, 1, 2]],
  ])('%s is shared by those who may share a stored answer', async (path, runs) => {
    const { send, answer } = await shop(platform);
    const responses = await send(path, users.map(as));
    answer.resolve();
    const texts = await Promise.all(responses.map(async (it) => (await it).text()));
    expect(texts).toEqual(runs.map((run) => `run ${run}`));
  });

  it.each(['/own', '/provider'])(
    "the first client's leaving fails no other at %s",
    async (path) => {
      const { send, answer, signals, waiting } = await shop(platform, {
        cancelOn: { disconnect: true },
      });
      const first = new AbortController();
      const [gone, staying] = await send(path, [{ signal: first.signal }, {}]);
      first.abort();
      await failure(gone);
      await until(() => waiting() === 1);
      expect(signals.map(({ aborted }) => aborted)).toEqual([false]);
      answer.resolve();
      expect(await (await staying).text()).toBe('run 1');
    },
  );

  it('every response says that the run was degraded', async () => {
    const { send, answer } = await shop(platform);
    const responses = await send('/own', [{}, {}]);
    answer.reject(new Error('down'));
    const labels = (await Promise.all(responses)).map(({ headers }) => headers.get('x-degraded'));
    expect(labels).toEqual(['spare', 'spare']);
  });

  it('a rejection inside the run keeps its Retry-After', async () => {
    const { get, resilience } = await shop(platform);
    resilience.circuitBreaker('prices').trip();
    const { status, headers } = await get('/provider');
    expect([status, headers.get('retry-after')]).toEqual([503, '30']);
  });
});
