import { describe, expect, it, jest } from '@jest/globals';
import {
  BulkheadPolicy,
  CircuitBreakerPolicy,
  compose,
  FallbackPolicy,
  type Policy,
  Resilience,
  RetryPolicy,
  TimeoutPolicy,
} from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, deferred, failure, never, track } from '../support/async.js';

const retry = () => new RetryPolicy({ backoff: { delay: 0 } });
const tracing = (trace: unknown[], name: string): Policy => ({
  async intercept(call, next) {
    trace.push([name, call.attempt, ...call.args]);
    return next(call);
  },
});

describe('compose', () => {
  it('chains outermost first, and nests', async () => {
    const trace: unknown[] = [];
    const policy = compose(tracing(trace, 'outer'), compose(retry(), tracing(trace, 'inner')));
    const result = await policy.execute(({ attempt }) =>
      attempt < 2 ? Promise.reject(new Error('down')) : 'ok',
    );
    expect([result, trace]).toEqual([
      'ok',
      [
        ['outer', 1],
        ['inner', 1],
        ['inner', 2],
      ],
    ]);
  });

  it('takes any order: a breaker outside a retry counts calls, not attempts', async () => {
    const policy = compose(new CircuitBreakerPolicy({ minimumCalls: 2 }), retry());
    const work = jest.fn(() => Promise.reject(new Error('down')));
    const codes = [];
    for (let call = 0; call < 3; call++) codes.push((await failure(policy.execute(work))).code);
    expect(codes).toEqual([undefined, undefined, 'CIRCUIT_OPEN']);
    expect(work).toHaveBeenCalledTimes(6);
  });

  it('keeps a slot outside a retry until every timed-out attempt has ended', async () => {
    jest.useFakeTimers();
    const policy = compose(
      new BulkheadPolicy({ maxConcurrent: 1 }),
      retry(),
      new TimeoutPolicy(10),
    );
    const first = deferred();
    const call = track(
      policy.execute<unknown>(({ attempt }) => (attempt === 1 ? first.promise : 'second')),
    );
    await advance(10);
    expect(call.value).toBe('second');
    expect((await failure(policy.execute(() => 1))).code).toBe('BULKHEAD_FULL');
    first.resolve();
    await advance();
    expect(await policy.execute(() => 1)).toBe(1);
  });

  it('cancels through its signal, past any fallback', async () => {
    const caller = new AbortController();
    const call = compose(new FallbackPolicy(() => 'instead')).execute(never, {
      signal: caller.signal,
    });
    caller.abort(new Error('enough'));
    expect((await failure(call)).message).toBe('enough');
  });

  it('turns what a policy throws synchronously into a rejection', async () => {
    const broken = {
      intercept(): never {
        throw new Error('broken');
      },
    };
    const policy = compose(new FallbackPolicy((error) => error.message), broken);
    expect(await policy.execute(() => 'ran')).toBe('broken');
  });

  it('names what is not a policy, or not a function', async () => {
    expect(() => compose(retry(), RetryPolicy as any)).toThrow(/argument 2 is not a policy/);
    await expect(compose().execute(Promise.resolve() as any)).rejects.toThrow(/takes a function/);
  });

  it("runs a user's policy from a preset in each attempt", async () => {
    const trace: unknown[] = [];
    class Client {
      @Resilience('api')
      async get(_id: string) {
        if (trace.length < 2) throw new Error('down');
      }
    }
    const presets = {
      api: { retry: { backoff: { delay: 0 } }, policies: [tracing(trace, 'own')] },
    };
    await (await bootService(Client, { presets })).service.get('a');
    expect(trace).toEqual([
      ['own', 1, 'a'],
      ['own', 2, 'a'],
    ]);
  });
});
