import { AsyncResource } from 'node:async_hooks';
import { isObservable, type Observable } from 'rxjs';
import { guarded, ignore, isObject } from '../util/objects.js';
import { callHook, fail, succeed } from './admission.js';
import type { Admitted, CallNode } from './call.js';
import type { Cancellation } from './contract.js';
import { isAsyncIterable } from './reader.js';
import { type Scope, scopes } from './scope.js';
import type { Recorder, Stream } from './stream.js';
import { reasonOf } from './wait.js';

/** What the core asks and tells the layer that starts a run. */
export interface RunHooks {
  /** Hears of the outcome just before the policies do, and gives what they get. */
  beforeAnswer(run: Run, failed: boolean, outcome: unknown): unknown;
  /** Hears that the method has returned an Observable to a caller that has not subscribed. */
  onUnexpectedObservable(call: CallNode): void;
  /** The stream for an Observable that nobody has subscribed to yet. Throws if there can be none. */
  openStream(call: CallNode): Stream;
}

/** A query builder does its work in `then`, which must run in the call's context too. */
function begin(call: CallNode): unknown {
  const result = call.work(call);
  const isLazy = !(result instanceof Promise) && isObject(result) && 'then' in result;
  return isLazy ? Promise.resolve(result) : result;
}

/** A strict proxy throws when it is asked for a member that it lacks. */
function isSource(value: unknown): value is Observable<unknown> {
  return guarded(() => isObservable(value)) === true;
}

/** Tells the admissions on a call's way that want its Observable's values. */
function recorderOf(call: CallNode): Recorder | undefined {
  const all = (call.invocation.observers ?? []) as Admitted[];
  const observers: Admitted[] = [];
  for (let at: CallNode | undefined = call; at !== undefined; at = at.outer) {
    observers.push(...all.filter((it) => it.call === at && !it.ended));
  }
  if (observers.length === 0) return undefined;
  const tell = (hook: 'onItem' | 'onComplete', item?: unknown): void => {
    for (const admitted of observers) callHook(admitted, hook, item);
  };
  return { add: tell.bind(null, 'onItem'), complete: tell.bind(null, 'onComplete') };
}

/**
 * The end of every chain: runs the method in a scope of its own, and takes its outcome out through
 * the admissions before it. When that scope is cancelled the call fails at once, whatever the method
 * does, and that failure travels out like any other. So no policy needs a race of its own.
 */
export class Run {
  readonly startedAt: number;
  private resolve: ((value: unknown) => void) | undefined;
  private reject: (error: unknown) => void = ignore;
  /** The caller's async context, which a timer or a source that answers does not have. */
  private context: AsyncResource | undefined;
  private state: 'running' | 'answered' | 'abandoned' = 'running';

  constructor(
    readonly call: CallNode,
    readonly scope: Scope,
    private readonly inner: Admitted | undefined,
    private readonly hooks: RunHooks,
    /** Set for work that stands in for the method. */
    readonly onAnswer: (() => void) | undefined,
  ) {
    this.startedAt = call.now;
  }

  /** Entering the scope is much of the cost of a call, so it is left out where nothing could tell. */
  start(entersScope: boolean): Promise<unknown> {
    const { call, scope } = this;
    const { invocation } = call;
    // What nothing can cancel needs no promise but the one that follows the method's.
    const own = (scope.parent ?? invocation.stream) !== undefined ? this.ownPromise() : undefined;
    if (this.onAnswer === undefined) {
      invocation.started = true;
      for (let at: CallNode | undefined = call; at !== undefined; at = at.outer)
        at.startedAt ??= this.startedAt;
    }
    scope.call = call;
    scope.watcher = this;
    scope.isStarting = true;
    try {
      const result = entersScope ? scopes.run(scope, begin, call) : call.work(call);
      scope.isStarting = false;
      const source = result instanceof Promise ? undefined : this.sourceIn(result);
      if (source !== undefined && own !== undefined && invocation.stream !== undefined) {
        this.subscribe(source);
        return own;
      }
      if (source !== undefined) this.hooks.onUnexpectedObservable(call);
      const followed = Promise.resolve(result).then(
        this.onValue.bind(this),
        this.onError.bind(this),
      );
      return own ?? followed;
    } catch (error) {
      const promise = own ?? this.ownPromise();
      this.stop();
      this.answer(true, error);
      return promise;
    }
  }

  /** Lets the caller go, and tells the policies outside that the method is still running. */
  onCancel(cancellation: Cancellation): void {
    if (this.state !== 'running') return;
    for (let at: CallNode | undefined = this.call; at !== undefined; at = at.outer) {
      (at.abandonedWork ??= { runs: 0, waiters: [] }).runs++;
    }
    this.answer(true, reasonOf(cancellation, this.call));
    this.state = 'abandoned';
  }

  private ownPromise(): Promise<unknown> {
    this.context = new AsyncResource('nestjs-ballast');
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  private onValue(value: unknown): unknown {
    const source = isObject(value) && this.state === 'running' ? this.sourceIn(value) : undefined;
    if (source === undefined) return this.settle(false, value);
    const promise = this.resolve === undefined ? this.ownPromise() : undefined;
    try {
      this.subscribe(source);
    } catch (error) {
      this.onError(error);
    }
    return promise;
  }

  private onError(error: unknown): unknown {
    return this.settle(true, error);
  }

  /** The method's promise has settled, and this runs in the caller's context. */
  private settle(failed: boolean, outcome: unknown): unknown {
    this.stop();
    if (this.state !== 'running') return undefined;
    const given = this.conclude(failed, outcome);
    if (this.resolve === undefined) return this.unwind(failed, given);
    this.deliver(failed, given);
    return undefined;
  }

  /** An answer from anywhere else reaches the policies a moment later, in the caller's context. */
  private answer(failed: boolean, outcome: unknown): void {
    if (this.state !== 'running') return;
    const deliver = this.deliver.bind(this, failed, this.conclude(failed, outcome));
    void this.context?.runInAsyncScope(() => Promise.resolve().then(deliver));
  }

  private conclude(failed: boolean, outcome: unknown): unknown {
    this.state = 'answered';
    this.call.tick();
    const given = this.hooks.beforeAnswer(this, failed, outcome);
    if (!failed) this.onAnswer?.();
    return given;
  }

  private unwind(failed: boolean, outcome: unknown): unknown {
    return failed ? fail(this.inner, outcome) : succeed(this.inner, outcome);
  }

  private deliver(failed: boolean, outcome: unknown): void {
    try {
      this.resolve?.(this.unwind(failed, outcome));
    } catch (error) {
      this.reject(error);
    }
  }

  private sourceIn(result: unknown): Observable<unknown> | undefined {
    const { reader, site, stream } = this.call.invocation;
    if (isSource(result)) return site.keepsObservables && stream === undefined ? undefined : result;
    if (reader === undefined || !isAsyncIterable(result)) return undefined;
    return reader.pull(result, () => {
      this.scope.cancel(this.call.invocation.unsubscription());
    });
  }

  private stop(): void {
    this.scope.end();
    if (this.state !== 'abandoned') return;
    this.state = 'answered';
    for (let at: CallNode | undefined = this.call; at !== undefined; at = at.outer) {
      const work = at.abandonedWork;
      if (work === undefined || --work.runs > 0) continue;
      at.abandonedWork = undefined;
      for (const tell of work.waiters) tell();
    }
  }

  private subscribe(source: Observable<unknown>): void {
    const { call, scope } = this;
    const stream = (call.invocation.stream ??= this.hooks.openStream(call));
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
