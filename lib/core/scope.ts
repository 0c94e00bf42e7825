import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from '../util/process-wide.js';
import type { Call, Cancellation } from './contract.js';

/** The call that made a scope for itself, and that a shallow cancellation ends. */
interface Owner {
  interruption: Cancellation | undefined;
}

/**
 * A node in the tree along which cancellation travels: a request, a deadline, a running method, a
 * wait. A scope is cancelled, and with it everything below; or it ends, and binds nothing any more.
 */
export class Scope {
  parent: Scope | undefined;
  cancellation: Cancellation | undefined;
  ended = false;
  watcher: { onCancel(cancellation: Cancellation): void } | undefined;
  /** Set on the scope that a method runs in, until that method has settled. */
  call: Call | undefined;
  /** Whether that method has yet to reach its first `await`. */
  isStarting = false;
  /** Whether the calls below it are outermost ones, whatever is running above it. */
  isBoundary = false;
  /** What the layer above keeps on it. */
  notes: { onEnd(): void } | undefined;
  private controller: AbortController | undefined;
  // Siblings are linked through each other: a healthy call makes three scopes and no collection.
  private lastChild: Scope | undefined;
  private older: Scope | undefined;
  private younger: Scope | undefined;

  constructor(
    parent: Scope | undefined,
    public ownDeadline = Infinity,
    private owner?: Owner,
  ) {
    this.cancellation = parent?.cancellation;
    this.attachTo(parent);
  }

  get deadline(): number {
    let deadline = this.ownDeadline;
    for (let scope = this.parent; scope !== undefined; scope = scope.parent) {
      if (!scope.ended) deadline = Math.min(deadline, scope.ownDeadline);
    }
    return deadline;
  }

  get hasChildren(): boolean {
    return this.lastChild !== undefined;
  }

  /** Whether a call that begins below it now is free of its deadline and cancellation. */
  get isOver(): boolean {
    return (
      this.ended ||
      (this.call === undefined && (this.cancellation ?? this.owner?.interruption) !== undefined)
    );
  }

  /** Made when first read: on Node 20 it costs more than the rest of a call. */
  get signal(): AbortSignal {
    if (this.controller === undefined) {
      this.controller = new AbortController();
      const cancellation = this.owner?.interruption ?? this.cancellation;
      if (cancellation !== undefined) this.controller.abort(cancellation.reason);
    }
    return this.controller.signal;
  }

  cancel(cancellation: Cancellation): void {
    if (this.ended || this.cancellation !== undefined) return;
    if (cancellation.shallow) {
      this.interrupt(cancellation);
      return;
    }
    // Innermost first, and in a loop: a recursive method can nest deeper than the stack allows.
    const path: Scope[] = [this.cutOff(cancellation)];
    for (let scope = path.at(-1); scope !== undefined; scope = path.at(-1)) {
      if (scope.lastChild !== undefined) {
        path.push(scope.lastChild.cutOff(cancellation));
      } else {
        path.pop();
        scope.watcher?.onCancel(cancellation);
        scope.controller?.abort(cancellation.reason);
      }
    }
  }

  /** What is still running below passes to the parent. What was cancelled stays cancelled. */
  end(): void {
    this.notes?.onEnd();
    this.isBoundary = false;
    this.call = this.watcher = this.owner = undefined;
    if (this.ended || this.cancellation !== undefined) return;
    this.ended = true;
    this.leaveParent();
    this.controller = undefined;
    for (let child = this.lastChild; child !== undefined; child = this.lastChild) {
      child.leaveParent();
      child.attachTo(this.parent);
    }
  }

  private interrupt(cancellation: Cancellation): void {
    const { owner } = this;
    if (owner === undefined || owner.interruption !== undefined) return;
    owner.interruption = cancellation;
    const owned: Scope[] = [this];
    for (const scope of owned) {
      for (let child = scope.lastChild; child !== undefined; child = child.older) {
        if (child.owner === owner) owned.push(child);
      }
    }
    // Taken first, as a stream's scope ends when it hears of this.
    const controllers = owned.reverse().map(({ controller }) => controller);
    for (const [index, scope] of owned.entries()) {
      scope.watcher?.onCancel(cancellation);
      scope.watcher = undefined;
      (controllers[index] ?? scope.controller)?.abort(cancellation.reason);
    }
  }

  private cutOff(cancellation: Cancellation): this {
    this.cancellation = cancellation;
    this.leaveParent();
    return this;
  }

  private attachTo(parent: Scope | undefined): void {
    this.parent = parent;
    if (parent === undefined || this.cancellation !== undefined) return;
    this.older = parent.lastChild;
    if (this.older !== undefined) this.older.younger = this;
    parent.lastChild = this;
  }

  private leaveParent(): void {
    if (this.older !== undefined) this.older.younger = this.younger;
    if (this.younger !== undefined) this.younger.older = this.older;
    else if (this.parent !== undefined) this.parent.lastChild = this.older;
    this.older = this.younger = undefined;
  }
}

/** The scope of the code that is running. */
export const scopes = processWide('scopes', () => new AsyncLocalStorage<Scope | undefined>());

/** The nearest scope, from this one upwards, that has not ended. */
export function activeScope(scope: Scope | undefined): Scope | undefined {
  while (scope?.ended) scope = scope.parent;
  return scope;
}

/**
 * The scope that binds a call which begins in this one's async context. A socket or timer keeps the
 * context that made it for good, so a cancellation counts only while the method that it cut runs.
 */
export function inForce(scope: Scope | undefined): Scope | undefined {
  while (scope?.isOver) scope = scope.parent;
  return scope;
}

/** The nearest running method or boundary, from this scope upwards. */
export function enclosingScope(scope: Scope | undefined): Scope | undefined {
  while (scope !== undefined && scope.call === undefined && !scope.isBoundary) scope = scope.parent;
  return scope;
}
