import { ignore } from '../util/objects.js';
import { now } from './clock.js';
import type {
  Admission,
  Call,
  Cancellation,
  Changes,
  ErrorKind,
  Fork,
  Hooks,
  Next,
  Outcome,
  PolicyEvent,
  Services,
  WaitStart,
  Work,
} from './contract.js';
import { type Invocation, record, reportOf } from './invocation.js';
import { type Entry, type Key, valueIn, withValue } from './key.js';
import { activeScope, enclosingScope, Scope } from './scope.js';
import { reasonOf, waitIn } from './wait.js';

/** An admission, as the chain keeps it. */
export interface Admitted<State = unknown> extends Admission {
  readonly call: CallNode;
  readonly hooks: Hooks<State>;
  readonly state: State;
  /** The rest of the chain, from the policy that made it. */
  next: Next | undefined;
  outer: Admitted | undefined;
  ended: boolean;
}

/** The one implementation of `Call`. Each copy points to the one that it was made from. */
export class CallNode implements Fork {
  attempt = 1;
  startedAt: number | undefined;
  outer: CallNode | undefined;
  ownValues: Entry | undefined;
  /** The methods below it that were cut and are still running, and who waits for those to stop. */
  abandonedWork: { runs: number; readonly waiters: (() => void)[] } | undefined;

  constructor(
    readonly invocation: Invocation,
    private ownScope: Scope | undefined,
    public work: Work,
    public inheritedValues: Entry | undefined,
  ) {}

  get args(): readonly unknown[] {
    return this.invocation.args;
  }

  get target(): unknown {
    return this.invocation.target;
  }

  get label(): string {
    return this.invocation.site.label;
  }

  get services(): Services {
    return this.invocation.site.services;
  }

  get now(): number {
    return this.invocation.now;
  }

  get started(): boolean {
    return this.invocation.started || this.invocation.joined?.started === true;
  }

  get abandoned(): boolean {
    return this.abandonedWork !== undefined;
  }

  get committed(): boolean {
    return this.invocation.stream?.flowing === true;
  }

  get isStream(): boolean {
    return this.invocation.stream !== undefined;
  }

  get askedAt(): number | undefined {
    return this.invocation.reader?.askedAt ?? this.invocation.gatheredAt;
  }

  get scope(): Scope | undefined {
    return activeScope(this.ownScope);
  }

  get signal(): AbortSignal {
    return (this.scope ?? new Scope(undefined)).signal;
  }

  get remainingMs(): number {
    return remainingMs(this.scope, this.invocation);
  }

  get cancellation(): Cancellation | undefined {
    return this.invocation.interruption ?? this.scope?.cancellation;
  }

  get isBusy(): boolean {
    return this.ownScope?.hasChildren === true;
  }

  /** The call whose method made this one, while that is still running. */
  get enclosing(): CallNode | undefined {
    return enclosingScope(this.ownScope)?.call as CallNode | undefined;
  }

  get callerIsStarting(): boolean {
    return enclosingScope(this.ownScope)?.isStarting === true;
  }

  admit<State>(hooks: Hooks<State>, state: State): Admitted<State> {
    return { call: this, hooks, state, next: undefined, outer: undefined, ended: false };
  }

  get<T>(key: Key<T>): T | undefined {
    return valueIn(key.inherited ? this.inheritedValues : this.ownValues, key);
  }

  with<T>(key: Key<T>, value: T): CallNode {
    const inner = this.copy();
    if (key.inherited) inner.inheritedValues = withValue(this.inheritedValues, key, value);
    else inner.ownValues = withValue(this.ownValues, key, value);
    return inner;
  }

  report<T>(outcome: Outcome<T>, value: T): void {
    record(this.invocation, outcome, value);
    const first = outcome.merge === undefined ? undefined : this.enclosing;
    for (let call = first; call !== undefined; call = call.enclosing) {
      record(call.invocation, outcome, value);
    }
    outcome.onReport?.(this, value);
  }

  reported<T>(outcome: Outcome<T>): T | undefined {
    return reportOf(this.invocation, outcome)?.value as T | undefined;
  }

  derive({ attempt, wrap }: Changes = {}): CallNode {
    const inner = this.copy();
    if (attempt) inner.attempt = attempt;
    if (wrap !== undefined) inner.work = wrap(this.work);
    return inner;
  }

  fork(timeoutMs = Infinity): CallNode {
    return this.copy(new Scope(this.scope, this.now + timeoutMs, this.invocation));
  }

  forkDetached(): Fork {
    const invocation = this.invocation.detach();
    const scope = new Scope(undefined, Infinity, invocation);
    const shared = new CallNode(invocation, scope, this.work, this.inheritedValues);
    shared.ownValues = this.ownValues;
    return shared;
  }

  join(fork: Fork): () => void {
    const shared = (this.invocation.joined = nodeOf(fork).invocation);
    return () => {
      for (let report = shared.reports; report !== undefined; report = report.next) {
        if (report.outcome.merge !== undefined) this.report(report.outcome, report.value);
      }
      this.invocation.onLeave(this, shared);
    };
  }

  cancel(cancellation: Cancellation): void {
    this.ownScope?.cancel(cancellation);
  }

  end(): void {
    this.ownScope?.end();
    if (this.outer === undefined) this.invocation.end();
  }

  run(work: Work, onAnswer = ignore): Promise<unknown> {
    return this.invocation.run(this.derive({ wrap: () => work }), undefined, onAnswer);
  }

  wait<T>(start: WaitStart<T>): Promise<T> {
    return waitIn(new Scope(this.scope, Infinity, this.invocation), this, start);
  }

  onStreamEnd(listener: (failure: { readonly error: unknown } | undefined) => void): void {
    const { stream } = this.invocation;
    stream?.onClose(() => {
      listener(stream.failure);
    });
  }

  willRepeat(): void {
    this.invocation.willRepeat();
  }

  tick(): number {
    return (this.invocation.now = now());
  }

  throwIfCancelled(): void {
    const { cancellation } = this;
    if (cancellation !== undefined) throw reasonOf(cancellation, this);
  }

  classify(error: unknown): ErrorKind {
    return this.services.classify(error, this.args);
  }

  emit(event: PolicyEvent): void {
    // Added in place: a spread of so many shapes is a fifth of the cost of turning a call away.
    this.services.emit(Object.assign(event, { method: this.label }));
  }

  reject(error: Error): Promise<never> {
    this.invocation.onReject(error);
    // Node's bookkeeping for a promise that rejects before it has a handler takes a microsecond.
    return new Promise((_, reject) => {
      void Promise.resolve(error).then(reject);
    });
  }

  copy(scope = this.ownScope): CallNode {
    const inner = new CallNode(this.invocation, scope, this.work, this.inheritedValues);
    inner.outer = this;
    inner.attempt = this.attempt;
    inner.ownValues = this.ownValues;
    return inner;
  }
}

export function remainingMs(scope: Scope | undefined, invocation: Invocation | undefined): number {
  const deadline = Math.min(scope?.deadline ?? Infinity, invocation?.deadline ?? Infinity);
  return Math.max(0, deadline - now());
}

/** Policies cannot make calls of their own, so every `Call` is one of these. */
export function nodeOf(call: Call): CallNode {
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- see above
  return call as CallNode;
}
