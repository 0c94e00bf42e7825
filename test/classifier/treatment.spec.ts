import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import {
  BulkheadFullError,
  CircuitBreaker,
  Fallback,
  type ResilienceModuleOptions,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { abortError } from '../../lib/classify/errors.js';
import { bootService } from '../support/app.js';
import { logged } from '../support/logs.js';
import { errorWith, verdict } from './verdict.js';

/** What each policy does about `thrown`. */
async function treatment(thrown: unknown, options?: ResilienceModuleOptions) {
  let runs = 0;
  @Injectable()
  class Subject {
    @Fallback({ value: 'replaced' })
    @Retry({ backoff: { delay: 0 } })
    @Timeout('10s')
    async retried() {
      runs++;
      throw thrown;
    }

    @CircuitBreaker({ name: 'b', minimumCalls: 2 })
    @Timeout('10s')
    async counted(error: unknown) {
      throw error;
    }
  }
  const { service, resilience } = await bootService(Subject, options);
  // On real time, a busy machine's stall would rightly keep a timeout from being counted.
  jest.useFakeTimers();
  const outcome = await service.retried().catch((error) => (error === thrown ? 'thrown' : 'other'));

  const breaker = resilience.circuitBreaker('b');
  const opensAfter = async (...errors: unknown[]) => {
    breaker.reset();
    for (const error of errors) await service.counted(error).catch(() => undefined);
    return breaker.state === 'open';
  };
  // Beside one failure, a success fills the window too, and half of it has failed.
  const counted = (await opensAfter(thrown, new Error())) ? 'success' : 'not counted';
  return [runs, (await opensAfter(thrown, thrown)) ? 'failure' : counted, outcome];
}

const TRANSIENT = [3, 'failure', 'replaced'];
const PERMANENT = [1, 'success', 'thrown'];
const CANCELLED = [1, 'not counted', 'thrown'];

class CardDeclinedError extends Error {}

describe('each kind', () => {
  it.each<[string, unknown, unknown[]]>([
    ['transient', errorWith({ status: 503 }), TRANSIENT],
    ['permanent', new NotFoundException(), PERMANENT],
    ['bug', new TypeError('x'), [1, 'not counted', 'replaced']],
    ['shed', new BulkheadFullError('inner'), [1, 'not counted', 'replaced']],
    ['cancelled', abortError('stop'), CANCELLED],
    ["a client's own abort", AbortSignal.abort().reason, TRANSIENT],
  ])('%s', async (kind, error, expected) => {
    expect(await treatment(error)).toEqual(expected);
    expect(logged(/^error.*bug/)).toHaveLength(kind === 'bug' ? 1 : 0);
  });
});

describe('teaching the classifier', () => {
  it("is suggested once for a class of the app's own", async () => {
    expect(await treatment(new CardDeclinedError())).toEqual(TRANSIENT);
    expect(logged(/CardDeclinedError is not a known.*permanentErrors/)).toHaveLength(1);
  });

  it('permanentErrors covers subclasses and causes', async () => {
    const error = new Error('wrapped', { cause: new (class extends CardDeclinedError {})() });
    expect(await treatment(error, { permanentErrors: [CardDeclinedError] })).toEqual(PERMANENT);
  });

  it('classify overrides every kind but cancelled', async () => {
    const options = { classify: () => 'transient' as const };
    expect(await treatment(new NotFoundException(), options)).toEqual(TRANSIENT);
    expect(await treatment(abortError('stop'), options)).toEqual(CANCELLED);
  });

  it.each([() => undefined, () => JSON.parse('{')])('%p leaves the default', async (classify) => {
    expect(await treatment(new NotFoundException(), { classify })).toEqual(PERMANENT);
  });
});

describe('a thrown value that resists being read', () => {
  const refuse = () => JSON.parse('{');
  const traps = { get: refuse, has: refuse, getPrototypeOf: refuse, ownKeys: refuse };
  const revoked = Proxy.revocable({}, {});
  revoked.revoke();
  const cyclic = new Error();
  cyclic.cause = new Error('', { cause: cyclic });
  const endless = () => Object.defineProperty(new Error(), 'cause', { get: endless });
  const headers = { get: refuse };

  it.each<[string, () => unknown]>([
    ['a proxy that throws', () => new Proxy({}, traps)],
    ['a revoked proxy', () => revoked.proxy],
    ['a cycle', () => cyclic],
    ['causes without end', endless],
    ['headers that throw', () => errorWith({ response: { status: 500, headers } })],
    ['a frozen object without a prototype', () => Object.freeze(Object.create(null))],
    ['undefined', () => undefined],
    ['a symbol', () => Symbol('s')],
  ])('%s is transient to every policy', async (_name, create) => {
    expect(verdict(create())).toBe('transient?');
    expect(await treatment(create(), { permanentErrors: [CardDeclinedError] })).toEqual(TRANSIENT);
  });
});
