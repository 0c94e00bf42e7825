import { isObservable, type Observable } from 'rxjs';
import type { Call } from './call.js';
import { scopes } from './context.js';
import { abortError, ResilienceConfigError } from './errors.js';
import { type Cancellation, Scope } from './scope.js';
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
  private stopLingering: ((value: undefined) => void) | undefined;

  constructor(
    private readonly call: Call,
    private readonly resolve: (value: unknown) => void,
    private readonly reject: (error: unknown) => void,
    /** Runs before an Observable's first value is passed on, which the promise would be too late for. */
    private readonly onAnswer?: () => void,
  ) {
    const parent = call.scope;
    const { invocation } = call;
    this.startedAt = invocation.now;
    if (parent || call.outer || invocation.site.needsContext) this.scope = new Scope(parent);
  }

  start(): void {
    const { call, scope } = this;
    if (!call.isFallback) {
      call.invocation.started = true;
      for (let link: Call | undefined = call; link; link = link.outer) {
        link.startedAt ??= this.startedAt;
      }
    }

    let result: unknown;
    try {
      if (scope) {
        scope.call = call;
        scope.watcher = this;
        result = scopes.run(scope, begin, call);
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
    this.release(this.reject, error);
  }

  private finish(): void {
    this.scope?.end();
    this.stopLingering?.(undefined);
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
    if (settle === this.resolve) this.onAnswer?.();
    settle(outcome);
  }

  /** Lets the caller go, and tells the policies outside that the method is still running. */
  onCancel(cancellation: Cancellation): void {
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
      this.threw(undeclaredObservable(invocation.site.label));
      return;
    }
    const stream = (invocation.stream ??= Stream.deferred());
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

export function undeclaredObservable(label: string): Error {
  return new ResilienceConfigError(
    label,
    'it returned an Observable but is not declared to. Annotate the method `: Observable<T>`, ' +
      'with Observable imported as a value (not `import type`), or return firstValueFrom(…).',
  );
}
