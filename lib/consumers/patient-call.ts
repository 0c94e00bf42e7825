import { from, map, type Observable, retry, tap } from 'rxjs';
import { attemptsAround } from '../context/caller.js';
import { currentCall } from '../context/current-call.js';
import type { MethodInvocation, MethodSite } from '../context/method-invocation.js';
import { ANSWERED_BY } from '../context/shared-keys.js';
import { enclosingScope, scopes } from '../core/scope.js';
import { ignore } from '../util/objects.js';
import type { Delivery, Ticket } from './delivery.js';
import { refusalIn } from './refusal.js';

/** Whether a call around this code has a fallback, which is there to answer a refusal at once. */
function hasFallbackAround(): boolean {
  const call = enclosingScope(scopes.getStore())?.call;
  const around = call ? [...attemptsAround(call).keys()] : [];
  return around.some((it) => (it as MethodInvocation).site.hasFallback);
}

/**
 * A decorated call that is made for a message, and waits for its turn if it is refused before it has
 * begun. Nothing is repeated that way, so it is safe even where the message cannot come again.
 */
export class PatientCall {
  private invocation: MethodInvocation | undefined;
  private readonly ticket: Ticket;

  private constructor(
    private readonly delivery: Delivery,
    private readonly isHandler: boolean,
    label: string,
  ) {
    this.ticket = delivery.ticketFor(label);
  }

  /** Nothing for a call whose refusal should go to its caller. */
  static for(delivery: Delivery, site: MethodSite, isHandler: boolean): PatientCall | undefined {
    const waits = isHandler || (delivery.terms.redelivery === 'never' && !hasFallbackAround());
    return waits ? new PatientCall(delivery, isHandler, site.label) : undefined;
  }

  /** Is given each try. */
  watch(invocation: MethodInvocation): MethodInvocation {
    if (this.isHandler) this.delivery.handlerRan = () => invocation.started;
    return (this.invocation = invocation);
  }

  /** Is given what the method itself returns. */
  track<T>(result: T): T {
    if (this.isHandler && result instanceof Promise) {
      this.delivery.handlerEnded = Promise.allSettled([result]);
    }
    return result;
  }

  promise(start: () => Promise<unknown>): Promise<unknown> {
    const keepTrying = async (): Promise<unknown> => {
      for (;;) {
        try {
          const result = await start();
          this.end();
          return result;
        } catch (error) {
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

  private async waitAfter(error: unknown): Promise<boolean> {
    const refusal = this.invocation?.started ? undefined : refusalIn(error);
    if (refusal) return this.ticket.wait(refusal, currentCall().signal);
    this.ticket.passed();
    return false;
  }

  private end(): void {
    if (this.isHandler && this.invocation?.reportOf(ANSWERED_BY))
      this.delivery.wasAnsweredByUs = true;
    this.ticket.passed();
  }
}
