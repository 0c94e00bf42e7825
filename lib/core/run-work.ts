import { isObservable, type Observable } from 'rxjs';
import type { Call, Invocation } from './call.js';
import { asSeenBy } from './client.js';
import { scopes } from './context.js';
import type { Doubt } from './doubt.js';
import { abortError, ResilienceConfigError } from './errors.js';
import type { Cancellation, Scope } from './scope.js';
import { Stream } from './stream.js';
import { isObject } from './types.js';

/**
 * The end of every chain: runs the method in a scope of its own. When that scope is cancelled the
 * promise rejects at once, whatever the method does, and that rejection travels out through the
 * policies like any other. So no policy needs a race of its own.
 */
export function runWork(call: Call, onAnswer?: () => void): Promise<unknown> {
  const { cancellation } = call;
  if (cancellation) return Promise.reject(call.cancelledError(cancellation));
  const { gate } = call.invocation;
  // The breaker may have opened while the call waited.
  if (gate?.phase === 'open' && !call.isFallback && gate.state === 'open') return gate.refuse(call);
  // A hedge may inherit the winner's slot before it hears that it has lost.
  if (call.invocation.stream?.flowing) return Promise.reject(abortError('Already answered'));
  return new Promise((resolve, reject) => {
    new Run(call, resolve, reject, onAnswer).start();
  });
}

/** A query builder does its work in `then`, which must run in the call's context too. */
function begin(call: Call): unknown {
  const result = call.work(call);
  const isLazy = !(result instanceof Promise) && isObject(result) && 'then' in result;
  return isLazy ? Promise.resolve(result) : result;
}

class Run {
  private readonly scope: Scope | undefined;
  private readonly startedAt: number;
  private released = false;
  private watchers: readonly Doubt[] | undefined;
  private stopLingering: ((value: undefined) => void) | undefined;

  constructor(
    private readonly call: Call,
    private readonly resolve: (value: unknown) => void,
    private readonly reject: (error: unknown) => void,
    /** Runs before an Observable's first value is passed on, which the promise would be too late for. */
    private readonly onAnswer?: () => void,
  ) {
    const { invocation } = call;
    this.startedAt = invocation.now;
    const needsScope =
      call.scope ?? call.outer ?? invocation.operation ?? invocation.site.needsContext;
    if (needsScope) this.scope = call.newScope();
  }

  start(): void {
    const { call, scope } = this;
    if (!call.isFallback) {
      call.invocation.started = true;
      for (let link: Call | undefined = call; link; link = link.outer) {
        link.startedAt ??= this.startedAt;
      }
    }

    if (!call.invocation.isRead) this.watchers = call.invocation.operation?.watchers;
    if (this.watchers) for (const doubt of this.watchers) doubt.attemptBegan();

    let result: unknown;
    try {
      if (scope) {
        scope.call = call;
        scope.operation = call.invocation.operation;
        scope.tenantSource = call.invocation.tenantSource;
        scope.watcher = this;
        scope.isStarting = true;
        result = scopes.run(scope, begin, call);
        scope.isStarting = false;
      } else {
        result = call.work(call);
      }
      if (call.invocation.stream && isObservable(result)) {
        this.returned(result);
        return;
      }
    } catch (error) {
      this.threw(error);
      return;
    }
    if (!call.invocation.site.isHandler && isObservable(result))
      call.invocation.mistakenForPromise = true;
    Promise.resolve(result).then(
      (value) => {
        this.returned(value);
      },
      (error: unknown) => {
        this.threw(error);
      },
    );
  }

  private returned(value: unknown): void {
    if (!this.released && isObservable(value)) {
      this.subscribe(value);
      return;
    }
    this.finish();
    this.release(this.resolve, value);
  }

  private threw(error: unknown): void {
    this.finish();
    if (!this.released)
      this.release(this.reject, asSeenBy(this.call.invocation.inbound?.client, error));
  }

  private finish(): void {
    this.scope?.end();
    if (!this.stopLingering) return;
    this.call.invocation.abandonedRuns--;
    this.stopLingering(undefined);
    this.stopLingering = undefined;
  }

  private release(settle: (outcome: unknown) => void, outcome: unknown): void {
    if (this.released) return;
    this.released = true;
    const { invocation, isFallback } = this.call;
    const time = invocation.tick();
    const { stats } = invocation.site;
    if (stats && !isFallback) {
      stats.attempts++;
      stats.latency.record(time - this.startedAt, time);
    }
    if (settle === this.reject && this.scope?.operation) {
      this.scope.hasFailed = this.scope.operation.hasFailedAttempt = true;
    }
    if (this.watchers?.length) {
      const wasCut = this.call.cancellation !== undefined;
      const failure = settle === this.reject ? { error: outcome, wasCut } : undefined;
      for (const doubt of this.watchers) doubt.attemptEnded(failure);
    }
    if (settle === this.resolve) this.onAnswer?.();
    settle(outcome);
  }

  /** Lets the caller go, and tells the policies outside that the method is still running. */
  onCancel(cancellation: Cancellation): void {
    const { invocation } = this.call;
    invocation.inbound?.writer?.dropLateWrites(invocation);
    invocation.abandonedRuns++;
    const running = new Promise((resolve) => (this.stopLingering = resolve));
    for (let link: Call | undefined = this.call; link; link = link.outer) {
      link.lingering = link.lingering ? Promise.all([link.lingering, running]) : running;
    }
    this.release(this.reject, this.call.cancelledError(cancellation));
  }

  private subscribe(source: Observable<unknown>): void {
    const { call, scope } = this;
    const { invocation } = call;
    if (!invocation.stream && !invocation.site.isHandler) {
      this.threw(undeclaredObservable(invocation));
      return;
    }
    const stream = (invocation.stream ??= Stream.deferred());
    stream.recorder = call.isFallback ? undefined : invocation.recorder;
    const attempt = {
      answered: this.release.bind(this, this.resolve),
      failed: this.release.bind(this, this.reject),
      closed: this.finish.bind(this),
    };
    scopes.run(scope, () => {
      stream.relay(source, attempt, (cut) => {
        if (!scope) return;
        scope.watcher = {
          onCancel: (cancellation) => {
            cut(call.cancelledError(cancellation));
          },
        };
      });
    });
  }
}

/** Its caller probably expects an Observable and awaits nothing, so the error is logged too. */
export function undeclaredObservable(invocation: Invocation): Error {
  const { label, host } = invocation.site;
  const error = new ResilienceConfigError(
    label,
    'it returned an Observable but is not declared to. Annotate the method `: Observable<T>`, ' +
      'with Observable imported as a value (not `import type`), or return firstValueFrom(…).',
  );
  invocation.markHandled();
  host.log.warnOnce(error.message);
  return error;
}
