import { from, isObservable, map, type Observable, tap } from 'rxjs';
import { backgroundTimer, now } from '../core/clock.js';
import type { Call } from '../core/contract.js';
import type { Invocation } from '../core/invocation.js';
import { isAsyncIterable, type Reader } from '../core/reader.js';
import { copyOf } from '../support/values/copy.js';
import { ignore } from '../util/objects.js';
import { invocationOf } from './context-scope.js';

/** A stream that has not been read for between one and two of these gives up its slots. */
const UNREAD_MS = 300_000;

const dropped = new FinalizationRegistry<Reader>((reader) => {
  // After any item that was asked for, as a generator would.
  void Promise.resolve(reader.pending)
    .catch(ignore)
    .then(() => reader.ask('return', undefined))
    .catch(ignore);
});

/** What every async generator inherits, such as `Symbol.asyncDispose`. */
const ASYNC_ITERATOR = Object.getPrototypeOf(
  Object.getPrototypeOf(Object.getPrototypeOf((async function* () {})())),
) as object;

/** The caller's end of a reader. The reader does not refer to it, so that it can be collected. */
export function generatorOf(reader: Reader): AsyncGenerator<unknown, unknown, unknown> {
  const generator = Object.assign(Object.create(ASYNC_ITERATOR) as AsyncGenerator, {
    next: (value?: unknown) => reader.ask('next', value),
    return: (value?: unknown) => reader.ask('return', value),
    throw: (error?: unknown) => reader.ask('throw', error),
  });
  // By its `next`, which a caller may keep without the rest.
  dropped.register(Reflect.get(generator, 'next') as object, reader);
  return generator;
}

/** Lets a call's stream go on without its slots, if its reader seems to have forgotten it. */
export function releaseWhenUnread(invocation: Invocation, reader: Reader): () => void {
  let seen = -1;
  const check = (): void => {
    if (reader.items === seen && reader.askedAt === Infinity) {
      invocation.stream?.release();
      return;
    }
    seen = reader.items;
    timer = backgroundTimer(UNREAD_MS, check);
  };
  let timer = backgroundTimer(UNREAD_MS, check);
  return () => {
    clearTimeout(timer);
  };
}

/** The items of a method's result, if that is a stream, for a policy that needs them all at once. */
export function itemsOf(call: Call, result: unknown): Observable<unknown> | undefined {
  const invocation = invocationOf(call);
  const { reader } = invocation;
  const items = reader && isAsyncIterable(result) ? drain(result, reader) : result;
  return isObservable(items) ? items.pipe(tap(() => (invocation.gatheredAt = now()))) : undefined;
}

function drain(iterable: AsyncIterable<unknown>, reader: Reader): Observable<unknown> {
  async function* keepingResult(): AsyncGenerator {
    reader.returned = yield* iterable;
  }
  // A generator may change an item after it has yielded it.
  return from(keepingResult()).pipe(map((item) => copyOf(item, Infinity, true).value));
}
