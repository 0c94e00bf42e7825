import { describe, expect, it } from '@jest/globals';
import { BadRequestException, Injectable, ServiceUnavailableException } from '@nestjs/common';
import {
  currentCall,
  Fallback,
  Idempotent,
  type IdempotentOptions,
  permanent,
  Retry,
  Timeout,
  uncertain,
} from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { ok, quick, redirect, reset, server, status, stopped } from '../http/server.js';
import { bootService } from '../support/app.js';
import { failure, never } from '../support/async.js';
import { rejecting } from '../support/protect.js';

const throttled = () => Object.assign(new Error('slow down'), { status: 429 });

/** How often the work ran for two calls with one key, under a retry and `onUnknown: 'refuse'`. */
async function runsOf(work: () => unknown, options: IdempotentOptions = {}, module = {}) {
  let runs = 0;
  @Injectable()
  class Payments {
    @Idempotent({ key: () => 'k', onUnknown: 'refuse', ...options })
    @Retry({ attempts: 2, backoff: () => 0, retryIf: () => true })
    async charge() {
      runs++;
      await work();
    }
  }
  const { service } = await bootService(Payments, module);
  await failure(service.charge());
  const { code } = await failure(service.charge());
  return code === 'IDEMPOTENCY_OUTCOME_UNKNOWN' ? `unknown after ${runs}` : runs;
}
const [UNKNOWN, KNOWN] = ['unknown after 1', 4];

class Declined extends Error {}

describe('a failure is known only on evidence', () => {
  it.each<[string, unknown, unknown]>([
    [
      'an error of a client that we do not know',
      new (class VendorError extends Error {})(),
      UNKNOWN,
    ],
    ['a TypeError', new TypeError('x'), UNKNOWN],
    ['text', 'oops', UNKNOWN],
    ["a dependency's 500", { response: { status: 500 } }, UNKNOWN],
    ['what uncertain() marks', uncertain(new BadRequestException()), UNKNOWN],
    ['a 429', throttled(), KNOWN],
    ["the user's HttpException", new ServiceUnavailableException(), KNOWN],
    ['what permanent() marks', permanent(new Error()), KNOWN],
  ])('%s', async (_name, error, expected) => {
    expect(await runsOf(rejecting(error))).toBe(expected);
  });

  it.each([
    [{ permanentErrors: [Declined] }],
    [{ classify: (error) => (error instanceof Declined ? 'permanent' : undefined) }],
    [{ unknownIf: (error) => !(error instanceof Declined) }],
    [{ idempotency: { unknownIf: () => false } }],
  ])("or on the module's word: %p", async (module) => {
    expect(await runsOf(rejecting(new Declined()), {}, module)).toBe(KNOWN);
  });

  it("a method's unknownIf beats the module's, and may leave it to the default", async () => {
    const module = { unknownIf: () => false };
    expect(await runsOf(rejecting(throttled()), { unknownIf: () => true }, module)).toBe(UNKNOWN);
    expect(await runsOf(rejecting(new Error()), { unknownIf: () => undefined }, module)).toBe(
      UNKNOWN,
    );
  });
});

describe('an unknown outcome further down', () => {
  class Gateway {
    @Timeout('5s')
    async outer(work: () => unknown) {
      return this.inner(work);
    }

    @Retry({ attempts: 2, backoff: () => 0 })
    @Timeout(20)
    async inner(work: () => unknown) {
      return work();
    }

    @Fallback({ value: undefined })
    async hidden(work: () => unknown) {
      await work();
    }

    @Idempotent({ key: () => Math.random() })
    async keyed(work: () => unknown) {
      return this.hidden(work);
    }
  }
  const gateway = new Gateway();
  const hangsThenThrottled = () =>
    currentCall().attempt === 1 ? never() : rejecting(throttled())();
  const thenThrottled = (first: () => unknown) => async () => {
    await first();
    throw throttled();
  };

  it.each<[string, () => unknown, unknown]>([
    ['is not erased by a later 429', () => gateway.outer(hangsThenThrottled), UNKNOWN],
    ['nor by a fallback', thenThrottled(() => gateway.hidden(rejecting(new Error()))), UNKNOWN],
    [
      'nor by a key of its own',
      thenThrottled(() => gateway.keyed(rejecting(new Error()))),
      UNKNOWN,
    ],
    [
      'includes a call that is still running',
      () => Promise.all([gateway.hidden(never), rejecting(throttled())()]),
      UNKNOWN,
    ],
    ['is not made up', thenThrottled(() => gateway.hidden(rejecting(throttled()))), KNOWN],
  ])('%s', async (_name, work, expected) => {
    expect(await runsOf(work)).toBe(expected);
  });

  const send = createFetch({ retry: quick, circuitBreaker: false });
  const keyed = { method: 'POST', headers: { 'idempotency-key': 'k' } };

  it.each([
    ['a write whose first answer was lost', keyed, [reset, status(429)], UNKNOWN],
    ['a write without a key that went through', { method: 'POST' }, [ok], UNKNOWN],
    [
      'a write that was redirected to a 404',
      keyed,
      [redirect(303, '/receipt'), status(404)],
      UNKNOWN,
    ],
    ['a read whose first answer was lost', {}, [reset, status(429)], KNOWN],
    ['a write with a key that went through', keyed, [ok], KNOWN],
  ])('by a resilient fetch: %s', async (_name, init, replies, expected) => {
    const { url } = await server(...replies);
    expect(await runsOf(thenThrottled(() => send(url, init)))).toBe(expected);
  });

  it('by a resilient fetch: a write that was redirected to a server that is down', async () => {
    const { url } = await server(redirect(303, (await stopped()).url));
    expect(await runsOf(() => send(url, keyed))).toBe(UNKNOWN);
  });
});
