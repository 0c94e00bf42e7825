import { AsyncResource } from 'node:async_hooks';
import { Observable, type Observer, ReplaySubject, Subject, Subscription, takeUntil } from 'rxjs';

/** How an attempt that returned an Observable reports to the policies. */
export interface StreamAttempt {
  /** It gave its first value, or completed without one. */
  answered(value: unknown): void;
  /** It failed before that, so another may still take its place. */
  failed(error: unknown): void;
  /** It is no longer subscribed to. */
  closed(): void;
  /** Is handed the way to end the attempt with an error. */
  onCancel(cut: (error: unknown) => void): void;
  readonly recorder: Recorder | undefined;
}

/** Keeps what a source emits, if it completes. */
export interface Recorder {
  add(value: unknown): void;
  complete(): void;
}

/**
 * The output of one subscription to a decorated Observable. To the policies an attempt is a
 * promise of its first value; from that value on, its source flows straight to the subscriber.
 */
export class Stream {
  flowing = false;
  /** Set if it has ended with an error. */
  failure: { readonly error: unknown } | undefined;
  private readonly holds: (() => void)[] = [];
  private recorder: Recorder | undefined;
  /** For a method that did not declare its Observable: what its promise resolves with. */
  output: Observable<unknown> | undefined;
  private readonly cleanup = new Subscription();
  // The subscriber's operators must not run as if they were nested in the call.
  private readonly subscriberContext = new AsyncResource('nestjs-ballast');

  constructor(private observer: Observer<unknown>) {}

  /** A stream whose subscriber comes a moment later, and gets what it missed. */
  static deferred(): Stream {
    const missed = new ReplaySubject<unknown>();
    const stream = new Stream(missed);
    stream.output = new Observable((subscriber) => {
      subscriber.add(() => {
        stream.close();
      });
      missed.subscribe(subscriber);
      stream.observer = subscriber;
    });
    return stream;
  }

  onClose(callback: () => void): void {
    this.cleanup.add(callback);
  }

  /** As `onClose`, for what the stream can also go on without, such as a slot. */
  onRelease(callback: () => void): void {
    this.onClose(callback);
    this.holds.push(callback);
  }

  release(): void {
    for (const callback of this.holds.splice(0)) callback();
  }

  close(): void {
    this.cleanup.unsubscribe();
  }

  next(value: unknown): void {
    this.recorder?.add(value);
    this.subscriberContext.runInAsyncScope(() => {
      this.observer.next(value);
    });
  }

  // Both close first, so that a subscriber who calls again at once finds the work ended.
  complete(): void {
    this.recorder?.complete();
    this.close();
    this.subscriberContext.runInAsyncScope(() => {
      this.observer.complete();
    });
  }

  error(error: unknown): void {
    if (!this.cleanup.closed) this.failure = { error };
    this.close();
    this.subscriberContext.runInAsyncScope(() => {
      this.observer.error(error);
    });
  }

  /** Subscribes to one attempt's source. */
  relay(source: Observable<unknown>, attempt: StreamAttempt): void {
    const halted = new Subject<void>();
    let chosen = false;
    let live = true;
    const halt = (): void => {
      live = false;
      halted.next();
      attempt.closed();
    };
    // `firstValueFrom` leaves at the value, a moment before a one-value source would complete.
    let emitting = false;
    const leave = (): void => {
      if (emitting && this.recorder) void Promise.resolve().then(halt);
      else halt();
    };
    // Of attempts that run side by side, the first to answer is chosen.
    const choose = (value: unknown): boolean => {
      if (live && !this.flowing) {
        chosen = this.flowing = true;
        this.recorder = attempt.recorder;
        this.onClose(leave);
        attempt.answered(this.output ?? value);
      }
      return live && chosen;
    };
    const fail = (error: unknown): void => {
      halt();
      if (chosen) this.error(error);
      else attempt.failed(error);
    };

    attempt.onCancel(fail);
    source.pipe(takeUntil(halted)).subscribe({
      next: (value) => {
        if (chosen && this.cleanup.closed) halt();
        emitting = true;
        if (choose(value)) this.next(value);
        emitting = false;
      },
      complete: () => {
        if (choose(undefined)) this.complete();
      },
      error: fail,
    });
  }
}
