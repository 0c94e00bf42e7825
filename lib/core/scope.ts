import type { Call, Invocation } from './call.js';
import type { Inbound } from './inbound.js';

export interface Cancellation {
  readonly reason: unknown;
  /** Set when one of this app's own timeouts ran out. */
  readonly timeout?: { readonly ms: number; readonly of: Invocation };
}

/**
 * A node in the tree along which cancellation travels: a request, a timeout, a running method, a
 * wait. A scope is cancelled, and with it everything below; or it ends, and binds nothing any more.
 */
export class Scope {
  parent: Scope | undefined;
  cancellation: Cancellation | undefined;
  ended = false;
  watcher: { onCancel(cancellation: Cancellation): void } | undefined;
  /** Set on the scope that a method runs in. */
  call: Call | undefined;
  /** Set on the scope of a request or message. */
  inbound: Inbound | undefined;
  private controller: AbortController | undefined;
  // Siblings are linked through each other: a healthy call makes three scopes and no collection.
  private lastChild: Scope | undefined;
  private older: Scope | undefined;
  private younger: Scope | undefined;

  constructor(
    parent: Scope | undefined,
    public ownDeadline = Infinity,
  ) {
    this.cancellation = parent?.cancellation;
    this.attachTo(parent);
  }

  get deadline(): number {
    let deadline = this.ownDeadline;
    for (let scope = this.parent; scope; scope = scope.parent) {
      if (!scope.ended) deadline = Math.min(deadline, scope.ownDeadline);
    }
    return deadline;
  }

  /** Made when first read: on Node 20 it costs more than the rest of a call. */
  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.cancellation) this.controller.abort(this.cancellation.reason);
    }
    return this.controller.signal;
  }

  cancel(cancellation: Cancellation): void {
    if (this.ended || this.cancellation) return;
    // Innermost first, and in a loop: a recursive method can nest deeper than the stack allows.
    const path: Scope[] = [this.cutOff(cancellation)];
    for (let scope = path.at(-1); scope; scope = path.at(-1)) {
      if (scope.lastChild) {
        path.push(scope.lastChild.cutOff(cancellation));
      } else {
        path.pop();
        scope.watcher?.onCancel(cancellation);
        scope.controller?.abort(cancellation.reason);
      }
    }
  }

  /** What is still running below passes to the parent. A cancelled scope stays cancelled. */
  end(): void {
    if (this.ended || this.cancellation) return;
    this.ended = true;
    this.leaveParent();
    this.call = this.inbound = this.watcher = this.controller = undefined;
    for (let child = this.lastChild; child; child = this.lastChild) {
      child.leaveParent();
      child.attachTo(this.parent);
    }
  }

  private cutOff(cancellation: Cancellation): this {
    this.cancellation = cancellation;
    this.leaveParent();
    return this;
  }

  private attachTo(parent: Scope | undefined): void {
    this.parent = parent;
    if (!parent || this.cancellation) return;
    this.older = parent.lastChild;
    if (this.older) this.older.younger = this;
    parent.lastChild = this;
  }

  private leaveParent(): void {
    if (this.older) this.older.younger = this.younger;
    if (this.younger) this.younger.older = this.older;
    else if (this.parent) this.parent.lastChild = this.older;
    this.older = this.younger = undefined;
  }
}

/** The nearest scope, from this one upwards, that has not ended. */
export function binding(scope: Scope | undefined): Scope | undefined {
  while (scope?.ended) scope = scope.parent;
  return scope;
}

/** The nearest running method or request, from this scope upwards. */
export function surrounding(scope: Scope | undefined): Scope | undefined {
  while (scope && !scope.call && !scope.inbound) scope = scope.parent;
  return scope;
}
