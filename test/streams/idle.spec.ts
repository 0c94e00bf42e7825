import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { CircuitBreaker, currentCall, Retry, Timeout } from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import {
  concat,
  interval,
  lastValueFrom,
  NEVER,
  Observable,
  of,
  take,
  throwError,
  toArray,
} from 'rxjs';
import { endless, server } from '../http/server.js';
import { bootService } from '../support/app.js';
import { advance, delay, failure, never, track, until } from '../support/async.js';
import { all, broken, itemsOf, model } from './model.js';

const after = (ms: number) => () => delay(ms).then(() => ms);

@Injectable()
class Feed {
  @CircuitBreaker({ name: 'feed', minimumCalls: 2 })
  @Timeout({ idle: 100 })
  watch(source: Observable<unknown>): Observable<unknown> {
    return source;
  }
}

describe('an idle timeout', () => {
  it('bounds each gap and not the whole, and aborts the signal', async () => {
    const { answer, events } = await model([Timeout({ idle: 100 })]);
    let signal!: AbortSignal;
    const stall = () => (({ signal } = currentCall()), never());
    const items = track(all(answer(() => itemsOf(after(90), after(90), after(90), stall))));
    await advance(369);
    expect(items.state).toBe('pending');
    await advance(2);
    expect([items.error.code, signal.aborted]).toEqual(['TIMEOUT', true]);
    expect(events).toMatchObject([{ type: 'timeout', kind: 'idle', timeoutMs: 100 }]);
  });

  it('does not count the time of a slow reader', async () => {
    const { answer } = await model([Timeout({ idle: 100 })]);
    const read = async () => {
      let sum = 0;
      for await (const ms of answer(() => itemsOf(after(90), after(90))))
        sum += await after(5000)().then(() => ms as number);
      return sum;
    };
    const sum = track(read());
    await advance(11_000);
    expect(sum.value).toBe(180);
  });

  it('leaves the first item to `attempt`, and covers it where there is none', async () => {
    const slow = (run: number) => itemsOf(after(run === 1 ? 500 : 1));
    const patient = await model([Timeout({ attempt: '1s', idle: 100 })]);
    const waited = track(all(patient.answer(slow)));
    await advance(1000);
    jest.useRealTimers();
    const hasty = await model([
      Retry({ attempts: 2, backoff: { delay: 0 } }),
      Timeout({ idle: 100 }),
    ]);
    const retried = track(all(hasty.answer(slow)));
    await advance(1000);
    expect([waited.value, retried.value]).toEqual([[500], [1]]);
  });

  it('applies to an Observable', async () => {
    const { service } = await bootService(Feed);
    jest.useFakeTimers();
    const steady = interval(90).pipe(take(5));
    const [whole, stalled] = [steady, concat(steady, NEVER)].map((source) =>
      track(lastValueFrom(service.watch(source).pipe(toArray()))),
    );
    await advance(560);
    expect([whole!.value?.length, stalled!.error.code]).toEqual([5, 'TIMEOUT']);
  });
});

describe("a stream's failure after its first item", () => {
  const breaker = () =>
    CircuitBreaker({ name: 'model', minimumCalls: 4, openDuration: 1000, halfOpenMaxCalls: 1 });

  it('opens the breaker, and is counted once', async () => {
    const { answer, resilience, calls } = await model([breaker()]);
    const states: string[] = [];
    for (let n = 0; n < 4; n++) {
      await failure(all(answer(() => itemsOf('a', broken()))));
      states.push(resilience.circuitBreaker('model').state);
    }
    expect(states).toEqual(['closed', 'closed', 'closed', 'open']);
    expect(calls()).toMatchObject({ success: 0, failure: 4 });
  });

  it('opens it again when the stream was a probe', async () => {
    const { answer, resilience } = await model([breaker()]);
    for (let n = 0; n < 4; n++) await failure(all(answer(() => itemsOf(broken()))));
    await advance(1300);
    await failure(all(answer(() => itemsOf('a', broken()))));
    expect(resilience.circuitBreaker('model').state).toBe('open');
  });

  it('is not one when its reader leaves or throws', async () => {
    const { answer, resilience, calls } = await model([breaker()]);
    for (let n = 0; n < 8; n++) {
      const items = answer(() => itemsOf('a', 'b'));
      await items.next();
      await (n % 2 ? items.return(0) : failure(items.throw(broken())));
    }
    expect([resilience.circuitBreaker('model').state, calls().success]).toEqual(['closed', 8]);
  });

  it.each([
    ['an error', throwError(broken)],
    ['a stall', NEVER],
  ])('counts for an Observable with %s', async (_, rest) => {
    const { service, resilience } = await bootService(Feed);
    jest.useFakeTimers();
    for (let n = 0; n < 2; n++) {
      track(lastValueFrom(service.watch(concat(of(1), rest))));
      await advance(200);
    }
    expect(resilience.circuitBreaker('feed').state).toBe('open');
  });
});

describe('the idle timeout of a fetch', () => {
  const fetch = createFetch({ timeout: { idle: 200 } });

  it('cuts a body that stalls, and its connection', async () => {
    const { url, requests } = await server(endless());
    const response = await fetch(url);
    expect((await failure(response.text())).code).toBe('TIMEOUT');
    await until(() => requests[0]!.cut);
  });

  it('passes on a reason phrase that is not ASCII', async () => {
    const { url } = await server((response) =>
      response.socket!.end(
        'HTTP/1.1 200 Успех\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok',
      ),
    );
    const [ours, native] = [await fetch(url), await globalThis.fetch(url)];
    expect([ours.statusText, await ours.text()]).toEqual([native.statusText, await native.text()]);
  });

  it('lets a slow body and a slow reader be', async () => {
    const { url } = await server(async (response) => {
      for (let n = 0; n < 10; n++) await delay(40).then(() => response.write(String(n)));
      response.end();
    });
    const [eager, late] = [await fetch(url), await fetch(url)];
    const text = await eager.text();
    await delay(500);
    expect([text, await late.clone().text(), late.url]).toEqual(['0123456789', text, `${url}/`]);
  });

  it.each([
    ['text/plain', 120_000],
    ['text/event-stream', 300_000],
  ])('is generous by default for %s', async (type, ms) => {
    const { url } = await server((response) =>
      response.writeHead(200, { 'content-type': type }).flushHeaders(),
    );
    const response = await createFetch()(url);
    jest.useFakeTimers();
    const text = track(response.text());
    await advance(ms - 1);
    expect(text.state).toBe('pending');
    await advance(1);
    jest.useRealTimers();
    await until(() => text.state !== 'pending');
    expect(text.error.code).toBe('TIMEOUT');
  });
});
