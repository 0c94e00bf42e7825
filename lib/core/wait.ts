import type { Call, Cancellation, WaitStart } from './contract.js';
import type { Scope } from './scope.js';

/** What a call rejects with once it is cancelled. */
export function reasonOf({ reason, reasonFor }: Cancellation, call: Call): unknown {
  return reasonFor ? reasonFor(call) : reason;
}

/** Waits in a scope of its own, whose cancellation ends the wait. */
export function waitIn<T>(scope: Scope, call: Call, start: WaitStart<T>): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    new Wait(scope, call, resolve, reject).begin(start);
  });
}

// A class, since closures would cost every queued call several hundred bytes more.
class Wait<T> {
  private cleanup: (() => void) | undefined;
  private isOver = false;

  constructor(
    private readonly scope: Scope,
    private readonly call: Call,
    private readonly resolve: (value: T) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  begin(start: WaitStart<T>): void {
    this.scope.watcher = this;
    try {
      this.call.throwIfCancelled();
      this.cleanup = start(this.succeed.bind(this), this.fail.bind(this));
      if (this.isOver) this.cleanup?.();
    } catch (error) {
      this.fail(error);
    }
  }

  onCancel(cancellation: Cancellation): void {
    this.fail(reasonOf(cancellation, this.call));
  }

  private succeed(value: T): void {
    if (this.finish()) this.resolve(value);
  }

  private fail(error: unknown): void {
    if (this.finish()) this.reject(error);
  }

  private finish(): boolean {
    if (this.isOver) return false;
    this.isOver = true;
    this.scope.end();
    this.cleanup?.();
    this.call.tick();
    return true;
  }
}
