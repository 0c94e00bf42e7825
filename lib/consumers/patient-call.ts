import { from, map, type Observable, retry, tap } from 'rxjs';
import { abortError, permanent } from '../classify/errors.js';
import { attemptsAround } from '../context/caller.js';
import { currentCall } from '../context/current-call.js';
import { MethodInvocation, type MethodSite } from '../context/method-invocation.js';
import { ANSWERED_BY, EXCLUSIVE } from '../context/shared-keys.js';
import { openTransaction } from '../context/transaction.js';
import { now } from '../core/clock.js';
import type { Next, Work } from '../core/contract.js';
import { reportOf } from '../core/invocation.js';
import { enclosingScope, scopes } from '../core/scope.js';
import { ignore } from '../util/objects.js';
import { currentTry, type Ticket, type Try } from './delivery.js';
import { refusalIn } from './refusal.js';

/** A transaction holds a connection and its locks. */
const MAX_WAIT_IN_TRANSACTION_MS = 1000;

/** Whether a call around this code has a fallback, which is there to answer a refusal at once. */
function hasFallbackAround(): boolean {
  const call = enclosingScope(scopes.getStore())?.call;
  const around = call ? [...attemptsAround(call).keys()] : [];
  return around.some((it) => (it as MethodInvocation).site.hasFallback);
}

/** Stands in for the result of a handler that has rejected its message, which no record may keep. */
class MessageRejected extends Error {
  constructor(readonly result: unknown) {
    super('The handler rejected its message');
    permanent(this);
  }
}

/**
 * A call that is made for a message, and waits for its turn if it is refused before it has begun.
 * Nothing is repeated that way, so it is safe even where the message cannot come again.
 */
export class PatientCall {
  private invocation: MethodInvocation | undefined;
  private readonly ticket: Ticket;
  /** When the refusal should go to its caller instead. */
  private readonly waitsUntil: number;
  /** Keeps a handler from beginning once something around it has given up. */
  private readonly unwanted: AbortController | undefined;

  constructor(
    private readonly current: Try,
    private readonly site: MethodSite,
    private readonly isHandler: boolean,
  ) {
    const { delivery } = current;
    this.ticket = delivery.ticketFor(site.label);
    this.waitsUntil = isHandler ? Infinity : now() + this.patienceMs();
    if (isHandler && delivery.terms.redelivery === 'possible')
      this.unwanted = new AbortController();
  }

  /** For a call that is not the handler. Nothing if it is not made for a message. */
  static below(site: MethodSite): PatientCall | undefined {
    const current = currentTry();
    return current && new PatientCall(current, site, false);
  }

  get hasBegun(): boolean {
    return this.invocation?.started === true;
  }

  /** Is given each invocation. */
  watch(invocation: MethodInvocation): MethodInvocation {
    if (this.isHandler) this.current.handlerRan = () => invocation.started;
    return (this.invocation = invocation);
  }

  start(
    target: unknown,
    args: readonly unknown[],
    run: Next,
    work: Work,
    given: AbortSignal | undefined,
  ): Promise<unknown> {
    const { unwanted, current } = this;
    const signal = unwanted && given ? AbortSignal.any([unwanted.signal, given]) : given;
    const stopListening =
      unwanted &&
      current.end.add(() => {
        if (!this.hasBegun) unwanted.abort(abortError('The message has been put off'));
      });
    if (this.isHandler) current.isHandlerPending = true;
    const outcome = this.promise(() =>
      this.watch(new MethodInvocation(this.site, target, args)).start(
        run,
        (call) => this.track(work(call)),
        signal ?? unwanted?.signal,
      ),
    );
    const end = (): void => {
      stopListening?.();
      if (!current.end.hasFired) current.isHandlerPending = false;
    };
    return this.isHandler ? outcome.finally(end) : outcome;
  }

  /** Calls `start` again after each refusal. */
  promise<T>(start: () => Promise<T>): Promise<T> {
    const keepTrying = async (): Promise<T> => {
      for (;;) {
        try {
          const result = await start();
          this.end();
          return result;
        } catch (error) {
          if (error instanceof MessageRejected) return error.result as T;
          if (await this.waitAfter(error)) continue;
          // A caller that was cut has stopped at its first `await`, and will not look at its other calls.
          if (currentCall().signal.aborted) promise.catch(ignore);
          throw error;
        }
      }
    };
    const promise = keepTrying();
    return promise;
  }

  observable(source: Observable<unknown>): Observable<unknown> {
    const delay = (error: unknown): Observable<unknown> =>
      from(this.waitAfter(error)).pipe(
        map((isTurn) => {
          if (!isTurn) throw error;
        }),
      );
    const complete = (): void => {
      this.end();
    };
    return source.pipe(retry({ delay }), tap({ complete }));
  }

  /** Under `@AutoAck`, running the handler again is better than letting its time run out. */
  private patienceMs(): number {
    if (hasFallbackAround()) return 0;
    if (!this.current.delivery.terms.autoAck) return Infinity;
    const limitMs = openTransaction() ? MAX_WAIT_IN_TRANSACTION_MS : Infinity;
    return Math.min(limitMs, currentCall().remainingMs / 2);
  }

  private track(result: unknown): unknown {
    if (!(result instanceof Promise)) return this.unlessRejected(result);
    const { running } = this.current;
    const ended: Promise<unknown> = Promise.allSettled([result]).then(() => running.delete(ended));
    running.add(ended);
    return this.isHandler ? result.then((value) => this.unlessRejected(value)) : result;
  }

  private unlessRejected(result: unknown): unknown {
    const isRecorded = this.isHandler && this.invocation && reportOf(this.invocation, EXCLUSIVE);
    if (isRecorded && this.current.delivery.terms.isRejected) throw new MessageRejected(result);
    return result;
  }

  private async waitAfter(error: unknown): Promise<boolean> {
    const { current } = this;
    const refusal = this.hasBegun ? undefined : refusalIn(error);
    if (!refusal) {
      this.ticket.passed();
      return false;
    }
    const leftMs = this.waitsUntil - now();
    if (leftMs <= (refusal.retryAfterMs ?? 0)) return false;
    const signal = this.unwanted?.signal ?? currentCall().signal;
    current.turnsMissed++;
    const isTurn = await this.ticket.wait(refusal, signal, leftMs);
    if (isTurn) current.turnsMissed--;
    return isTurn;
  }

  private end(): void {
    if (this.isHandler && this.invocation && reportOf(this.invocation, ANSWERED_BY))
      this.current.wasAnsweredByUs = true;
    this.ticket.passed();
  }
}
