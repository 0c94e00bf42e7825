import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Observable, Subscription } from 'rxjs';
import { invocationOf } from '../../context/context-scope.js';
import { currentCall, currentInbound } from '../../context/current-call.js';
import { generatorOf, releaseWhenUnread } from '../../context/iteration.js';
import type { MethodInvocation } from '../../context/method-invocation.js';
import { Reader } from '../../core/reader.js';
import { enclosingScope, scopes } from '../../core/scope.js';
import { ignore } from '../../util/objects.js';

/** Is given each invocation before it starts. */
export type Prepare = (invocation: MethodInvocation) => void;

type Subscribe = (prepare: Prepare) => Observable<unknown>;

/** A response shows that it is full only after a turn of the event loop. */
const ITEMS_PER_TURN = 16;

export function attach(
  invocation: MethodInvocation,
  reader: Reader,
  subscription: Subscription,
): void {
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
