import { isObservable, type Observable } from 'rxjs';
import { ignore, isObject } from '../util/objects.js';
import { callHook, fail, succeed, unwind } from './admission.js';
import type { Admitted, CallNode } from './call.js';
import type { Cancellation } from './contract.js';
import { isAsyncIterable } from './reader.js';
import { type Scope, scopes } from './scope.js';
import type { Recorder, Stream } from './stream.js';
import { reasonOf } from './wait.js';

/** A query builder does its work in `then`, which must run in the call's context too. */
function begin(call: CallNode): unknown {
  const result = call.work(call);
  const isLazy = !(result instanceof Promise) && isObject(result) && 'then' in result;
  return isLazy ? Promise.resolve(result) : result;
}

/** Tells the admissions on a call's way that want its Observable's values. */
function recorderOf(call: CallNode): Recorder | undefined {
  const observers: Admitted[] = [];
  for (let at: CallNode | undefined = call; at; at = at.outer) {
    observers.push(...(at.observers ?? []).filter(({ ended }) => !ended));
  }
  if (observers.length === 0) return undefined;
  const tell = (hook: 'onItem' | 'onComplete', item?: unknown): void => {
    for (const admitted of observers) callHook(admitted, hook, item);
  };
  return { add: tell.bind(null, 'onItem'), complete: tell.bind(null, 'onComplete') };
}

/**
 * The end of every chain: runs the method in a scope of its own. When that scope is cancelled the
 * promise rejects at once, whatever the method does, and that rejection travels out through the
 * policies like any other. So no policy needs a race of its own.
 */
export abstract class Run {
  protected readonly startedAt: number;
  private resolve: (value: unknown) => void = ignore;
  private reject: (error: unknown) => void = ignore;
  private answered = false;
  private isAbandoned = false;

  constructor(
    protected readonly call: CallNode,
    protected readonly scope: Scope,
    /** Set for work that stands in for the method. */
    protected readonly onAnswer: (() => void) | undefined,
  ) {
    this.startedAt = call.now;
  }

  /** Hears of the outcome just before the policies do, and gives what they get. */
  protected abstract beforeAnswer(failed: boolean, outcome: unknown): unknown;

  /** Hears that the method has returned an Observable to a caller that has not subscribed. */
  protected abstract onUnexpectedObservable(): void;

  /** The stream for an Observable that nobody has subscribed to yet. Throws if there can be none. */
  protected abstract openStream(): Stream;

  /** Entering the scope is much of the cost of a call, so it is left out where nothing could tell. */
  start(entersScope: boolean, inner: Admitted | undefined): Promise<unknown> {
    const { call, scope } = this;
    const { invocation } = call;
    // What nothing can cancel needs no promise but the one that follows the method's.
    const own = (scope.parent ?? invocation.stream) ? this.ownPromise() : undefined;
    if (!this.onAnswer) {
      invocation.started = true;
      for (let at: CallNode | undefined = call; at; at = at.outer) at.startedAt ??= this.startedAt;
    }
    scope.call = call;
    scope.watcher = this;
    scope.isStarting = true;
    let result: unknown;
    try {
      result = entersScope ? scopes.run(scope, begin, call) : call.work(call);
    } catch (error) {
      const promise = own ?? this.ownPromise();
      this.finish(true, error);
      return unwind(promise, inner);
    }
    scope.isStarting = false;
    if (!own && result instanceof Promise) {
      return result.then(
        (value: unknown) => this.settle(false, value, inner),
        (error: unknown) => this.settle(true, error, inner),
      );
    }
    const promise = own ?? this.ownPromise();
    this.follow(result);
    return unwind(promise, inner);
  }

  /** Lets the caller go, and tells the policies outside that the method is still running. */
  onCancel(cancellation: Cancellation): void {
    this.isAbandoned = true;
    for (let at: CallNode | undefined = this.call; at; at = at.outer) at.abandonedRuns++;
    this.answer(true, reasonOf(cancellation, this.call));
  }

  private ownPromise(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  private follow(result: unknown): void {
    try {
      const source = result instanceof Promise ? undefined : this.sourceIn(result);
      if (source && this.call.invocation.stream) {
        this.subscribe(source);
        return;
      }
      if (source) this.onUnexpectedObservable();
      Promise.resolve(result).then(this.finish.bind(this, false), this.finish.bind(this, true));
    } catch (error) {
      this.finish(true, error);
    }
  }

  /** Ends a run that has no promise of its own, and takes its outcome out through the policies. */
  private settle(failed: boolean, outcome: unknown, inner: Admitted | undefined): unknown {
    if (!failed && isObject(outcome) && (isObservable(outcome) || this.call.invocation.reader)) {
      const promise = this.ownPromise();
      this.finish(false, outcome);
      return unwind(promise, inner);
    }
    this.stop();
    const given = this.conclude(failed, outcome);
    return failed ? fail(inner, given) : succeed(inner, given);
  }

  private conclude(failed: boolean, outcome: unknown): unknown {
    this.answered = true;
    this.call.tick();
    const given = this.beforeAnswer(failed, outcome);
    if (!failed) this.onAnswer?.();
    return given;
  }

  private finish(failed: boolean, outcome: unknown): void {
    const source = failed || this.answered ? undefined : this.sourceIn(outcome);
    if (source) {
      try {
        this.subscribe(source);
      } catch (error) {
        this.finish(true, error);
      }
      return;
    }
    this.stop();
    this.answer(failed, outcome);
  }

  private sourceIn(result: unknown): Observable<unknown> | undefined {
    const { reader, site, stream } = this.call.invocation;
    if (isObservable(result)) return site.keepsObservables && !stream ? undefined : result;
    if (!reader || !isAsyncIterable(result)) return undefined;
    return reader.pull(result, () => {
      this.scope.cancel(this.call.invocation.unsubscription());
    });
  }

  private stop(): void {
    this.scope.end();
    if (!this.isAbandoned) return;
    this.isAbandoned = false;
    for (let at: CallNode | undefined = this.call; at; at = at.outer) {
      if (--at.abandonedRuns === 0) for (const tell of at.whenStopped?.splice(0) ?? []) tell();
    }
  }

  private answer(failed: boolean, outcome: unknown): void {
    if (!this.answered) (failed ? this.reject : this.resolve)(this.conclude(failed, outcome));
  }

  private subscribe(source: Observable<unknown>): void {
    const { call, scope } = this;
    const stream = (call.invocation.stream ??= this.openStream());
    scopes.run(scope, () => {
      stream.relay(source, {
        recorder: recorderOf(call),
        answered: this.answer.bind(this, false),
        failed: this.answer.bind(this, true),
        closed: this.stop.bind(this),
        onCancel: (cut) => {
          scope.watcher = {
            onCancel: (cancellation) => {
              cut(reasonOf(cancellation, call));
            },
          };
        },
      });
    });
  }
}
