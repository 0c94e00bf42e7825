import { Observable, type Observer, type Subscription } from 'rxjs';
import { detach } from '../../context/current-call.js';
import type { ApplicationServices } from '../../context/services.js';
import type { ResilienceEvent } from '../../pipeline/definitions.js';
import { isObject } from '../../util/objects.js';

type Listener<T> = Partial<Observer<T>> | ((value: T) => void) | null | undefined;

/** rxjs rethrows what a subscriber throws from a timer, which would end the process. */
class GuardedObservable<T> extends Observable<T> {
  services: ApplicationServices | undefined;

  /** Operators make their results through this, so the guard survives `pipe`. */
  override lift<R>(operator?: Parameters<Observable<T>['lift']>[0]): Observable<R> {
    // eslint-disable-next-line @typescript-eslint/no-deprecated -- rxjs 7 has no other such hook
    const lifted = super.lift(operator);
    return Object.assign(new GuardedObservable<R>(), lifted, { services: this.services });
  }

  override subscribe(
    listener?: Listener<T>,
    onError?: ((error: unknown) => void) | null,
    onComplete?: (() => void) | null,
  ): Subscription {
    // An operator's own subscriber passes errors downstream, where they are caught.
    if (isObject(listener) && 'unsubscribe' in listener) return super.subscribe(listener);
    const observer: Partial<Observer<T>> = isObject(listener)
      ? listener
      : {
          next: listener ?? undefined,
          error: onError ?? undefined,
          complete: onComplete ?? undefined,
        };
    const report = (error: unknown): void =>
      this.services?.log.fault('An events$ listener threw', error);
    const guard = (callback: () => unknown): void => {
      try {
        const result = callback();
        if (isObject(result)) Promise.resolve(result).catch(report);
      } catch (error) {
        report(error);
      }
    };
    return super.subscribe({
      next: (value) => {
        guard(() => observer.next?.(value));
      },
      error: (error: unknown) => {
        if (observer.error) guard(() => observer.error?.(error));
        else report(error);
      },
      complete: () => {
        guard(() => observer.complete?.());
      },
    });
  }
}

export function guardedEvents(services: ApplicationServices): Observable<ResilienceEvent> {
  const events = new GuardedObservable<ResilienceEvent>((subscriber) =>
    services.events.add((event) => {
      // What a listener starts, such as an alert, must not be cancelled with the failing call.
      detach(() => {
        subscriber.next(event as ResilienceEvent);
      });
    }),
  );
  return Object.assign(events, { services });
}
