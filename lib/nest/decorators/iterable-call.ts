import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { from, isObservable, Observable, of, Subscription } from 'rxjs';
import { abortError } from '../../classify/errors.js';
import { invocationOf } from '../../context/context-scope.js';
import { currentCall, currentInbound } from '../../context/current-call.js';
import { generatorOf, releaseWhenUnread } from '../../context/iteration.js';
import type { MethodInvocation } from '../../context/method-invocation.js';
import type { Work } from '../../core/contract.js';
import { isAsyncIterable, Reader } from '../../core/reader.js';
import { enclosingScope, scopes } from '../../core/scope.js';
import { Stream } from '../../core/stream.js';
import { ignore } from '../../util/objects.js';

/** Is given each invocation before it starts. */
export type Prepare = (invocation: MethodInvocation) => void;

type Subscribe = (prepare: Prepare) => Observable<unknown>;

/** A response shows that it is full only after a turn of the event loop. */
const ITEMS_PER_TURN = 16;

function attach(invocation: MethodInvocation, reader: Reader, subscription: Subscription): void {
  invocation.reader = reader;
  subscription.add(releaseWhenUnread(invocation, reader));
}

function readerOf(subscribe: Subscribe): Reader {
  return new Reader((reader) => {
    const timers = new Subscription();
    const subscription = subscribe((invocation) => {
      attach(invocation, reader, timers);
    }).subscribe(reader);
    subscription.add(timers);
    return subscription;
  });
}

/** A client that leaves ends only its handler's call, but a stream which that passes on is nobody else's. */
export function withReadersSignal(given: AbortSignal | undefined): AbortSignal | undefined {
  const reading = enclosingScope(scopes.getStore())?.call;
  if (!reading?.isStream || !invocationOf(reading).answers) return given;
  const { signal } = currentCall();
  return given ? AbortSignal.any([given, signal]) : signal;
}

/** A call that begins when its first item is asked for. */
export function iterate(subscribe: Subscribe): AsyncGenerator {
  return generatorOf(readerOf(subscribe));
}

/** For `@Sse`, which takes an Observable: it asks for items only as fast as the client reads them. */
export function iterateForClient(subscribe: Subscribe): Observable<unknown> {
  // Nest may subscribe outside the request's async context.
  const writer = currentInbound()?.writer;
  const inRequest = AsyncLocalStorage.snapshot();
  return new Observable((subscriber) => {
    const reader = readerOf(subscribe);
    const relay = async (): Promise<void> => {
      for (
        let item = await reader.ask('next', undefined);
        !item.done;
        item = await reader.ask('next', undefined)
      ) {
        subscriber.next(item.value);
        if (reader.items % ITEMS_PER_TURN === 0) await nextTurn();
        await writer?.drained();
      }
      subscriber.complete();
    };
    inRequest(relay).catch((error: unknown) => {
      subscriber.error(error);
    });
    return () => void reader.ask('return', undefined).catch(ignore);
  });
}

/**
 * A call of a method that may return a promise or an `AsyncIterable`, which the compiler's metadata
 * does not tell apart. It starts at once, as for a promise, and its caller can use it as either.
 */
export class Trial {
  private readonly leaving = new AbortController();
  private readonly subscription = new Subscription();
  private readonly reader = new Reader(() => this.subscription);
  private stream: Stream | undefined;
  private isKnown = false;
  private isStream = false;
  private promise: Promise<unknown> | undefined;

  /** `onKnown` hears which it is, once the method has run. */
  constructor(private readonly onKnown: (isIterable: boolean) => void) {}

  signalBeside(given: AbortSignal | undefined): AbortSignal {
    return given ? AbortSignal.any([given, this.leaving.signal]) : this.leaving.signal;
  }

  watch(work: Work): Work {
    return (call) => {
      const result = work(call);
      // A stream of Node's or the web's has more methods than a generator could stand in for.
      const isIterable =
        isAsyncIterable(result) && !['then', 'pipe', 'getReader'].some((it) => it in result);
      this.isKnown = true;
      this.onKnown(isIterable);
      if (isIterable && !this.stream) {
        const invocation = invocationOf(call);
        this.stream = invocation.stream = new Stream(this.reader);
        attach(invocation, this.reader, this.subscription);
        this.stream.onClose(() => {
          this.subscription.unsubscribe();
        });
        if (this.promise) this.becomeStream(this.promise);
      }
      return result;
    };
  }

  result(promise: Promise<unknown>): unknown {
    const generator = generatorOf(this.reader);
    if (this.stream) {
      this.becomeStream(promise);
      return generator;
    }
    this.promise = promise;
    if (this.isKnown) return promise;
    // The method has not run yet, as when the call is queued or refused.
    const asking = (method: 'next' | 'return' | 'throw') => (argument?: unknown) => {
      this.becomeStream(promise);
      return generator[method](argument);
    };
    const members = {
      next: asking('next'),
      return: asking('return'),
      throw: asking('throw'),
      [Symbol.asyncIterator]: () => promise,
    };
    return Object.defineProperties(
      promise,
      Object.fromEntries(
        Reflect.ownKeys(members).map((name) => [
          name,
          { value: Reflect.get(members, name) as unknown },
        ]),
      ),
    );
  }

  private becomeStream(promise: Promise<unknown>): void {
    if (this.isStream) return;
    this.isStream = true;
    const { reader, subscription } = this;
    subscription.add(() => {
      if (!this.stream?.flowing) this.leaving.abort(abortError('Unsubscribed'));
      this.stream?.close();
    });
    reader.start();
    promise.then(
      (result) => {
        // A policy has answered in the method's place.
        if (!this.stream?.flowing)
          (isObservable(result) || isAsyncIterable(result) ? from(result) : of(result)).subscribe(
            reader,
          );
      },
      (error: unknown) => {
        reader.error(error);
        subscription.unsubscribe();
      },
    );
  }
}
