import type { Key } from './key.js';

/** One link of a chain. It may call `next` once, several times or not at all. */
export interface Policy {
  /** Returns `call.admit(…)` to let the call in at once, or a promise of its outcome. */
  intercept(call: Call, next: Next): Step;
  /**
   * States that it waits only through `next` and `call.wait`, and calls `call.willRepeat` if it may
   * run `next` twice. Any other policy is raced against the call's cancellation.
   */
  readonly cooperative?: boolean;
}

export type Step = Admission | Promise<unknown>;

/** Runs the rest of the chain, and in the end the method. It never throws synchronously. */
export type Next = (call: Call) => Promise<unknown>;

/** The method, or what stands in for it. */
export type Work = (call: Call) => unknown;

/** A call that a policy has let in. All the admissions in a row share one promise. */
export interface Admission {
  readonly call: Call;
}

/** What a policy hears of the calls that it admits. Make them once, with `createHooks`. */
export interface Hooks<State> {
  /** The call gave its result, or its Observable gave a first value. */
  readonly onSuccess?: (call: Call, state: State, value: unknown) => void;
  /** A promise that it returns takes the place of the failure. */
  readonly onFailure?: (call: Call, state: State, error: unknown, next: Next) => Recovery;
  /** Its Observable emitted a value. */
  readonly onItem?: (call: Call, state: State, item: unknown) => void;
  /** Its Observable completed. Only hooks that have `onItem` are told. */
  readonly onComplete?: (call: Call, state: State) => void;
  /** The work has really stopped, which may be long after its caller was answered. */
  readonly onEnd?: (call: Call, state: State) => void;
}

// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- a hook need not return
export type Recovery = Promise<unknown> | void;

/** Names something that policies report of a call, with `call.report` and `call.reported`. */
export interface Outcome<T> {
  /** With this, a report also reaches the enclosing calls. Without, it replaces the one before. */
  merge?(earlier: T, later: T): T;
  onReport?(call: Call, value: T): void;
}

export interface Cancellation {
  readonly reason: unknown;
  /** Words the reason for each call that it ends. */
  readonly reasonFor?: (call: Call) => unknown;
  /** How much time was allowed, if that has run out. */
  readonly timeoutMs?: number;
  /** Whether it ends one call only, so that the calls which its method made go on. */
  readonly shallow?: boolean;
}

/** A call on its way through the policies. */
export interface Call {
  /** The arguments of the decorated method. */
  readonly args: readonly unknown[];
  /** The instance that the method was called on. */
  readonly target: unknown;
  /** Counts from 1. */
  readonly attempt: number;
  /** Aborts when a timeout or a caller outside this policy ends the call. */
  readonly signal: AbortSignal;
  /** The time left until the nearest deadline; `Infinity` without one. */
  readonly remainingMs: number;
  /** `Class.method`, or the name of a preset. */
  readonly label: string;
  readonly services: Services;
  /** The clock when the call last started or resumed. To read it in every policy would be slow. */
  readonly now: number;
  /** Whether the method has begun, in any attempt. */
  readonly started: boolean;
  /** When the method first began below this point. */
  readonly startedAt: number | undefined;
  /** Whether a method below this point was cut, and is still running. */
  readonly abandoned: boolean;
  /** Whether its Observable has emitted, so that nothing else can answer. */
  readonly committed: boolean;
  /** Whether its caller subscribes to it or iterates it. */
  readonly isStream: boolean;
  /** When a stream's next item was last asked for, if it is; `Infinity` while its reader is busy. */
  readonly askedAt: number | undefined;
  /** Whether the method that made this call has yet to reach its first `await`. */
  readonly callerIsStarting: boolean;
  readonly cancellation: Cancellation | undefined;

  /** Passes this call on without a promise, and hears its outcome through `hooks`. */
  admit<State>(hooks: Hooks<State>, state: State): Admission;
  get<T>(key: Key<T>): T | undefined;
  /** A copy, for the policies further in, that has this value. */
  with<T>(key: Key<T>, value: T): Call;
  report<T>(outcome: Outcome<T>, value: T): void;
  reported<T>(outcome: Outcome<T>): T | undefined;
  /** A copy with its own `startedAt`. */
  derive(changes?: Changes): Call;
  /** A copy that can be cancelled by itself. A timeout only sets its deadline, and starts no timer. */
  fork(timeoutMs?: number): Fork;
  /** A copy that is free of this call's caller, deadline and outcomes, for work that is shared. */
  forkDetached(): Fork;
  /** Waits on detached work. Call the result on leaving, to take on what was reported of it. */
  join(shared: Fork): () => void;
  /** Runs `work` in the method's place. `onAnswer` comes before its first value is passed on. */
  run(work: Work, onAnswer?: () => void): Promise<unknown>;
  /** Rejects as soon as the call is cancelled. What `start` returns runs when the wait is over. */
  wait<T>(start: WaitStart<T>): Promise<T>;
  /** For a `committed` call: tells how its stream has ended. Leaving it is no failure. */
  onStreamEnd(listener: (failure: { readonly error: unknown } | undefined) => void): void;
  /** Says that the method may run more than once, so that the calls it makes keep their keys. */
  willRepeat(): void;
  /** Reads the clock into `now`. */
  tick(): number;
  throwIfCancelled(): void;
  classify(error: unknown): ErrorKind;
  /** Sends an event, with this call's `method`. */
  // eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- checks the event
  emit<Event extends PolicyEvent>(event: Event): void;
  /** Turns the call away. The error's `retryAfterMs` goes out if it becomes the response. */
  reject(error: Error): Promise<never>;
}

export interface Changes {
  /** The number of the attempt. Default: unchanged. */
  attempt?: number;
  /** Puts something around the method itself, inside every policy. Default: nothing. */
  wrap?: (work: Work) => Work;
}

/** Whoever makes one must cancel it or end it. */
export interface Fork extends Call {
  /** Whether anything below it can still be cancelled. */
  readonly isBusy: boolean;
  cancel(cancellation: Cancellation): void;
  /** Hands what is still running below it to the call that it was made from. */
  end(): void;
}

export type WaitStart<T> = (
  resolve: (value: T) => void,
  reject: (error: unknown) => void,
) => (() => void) | undefined;

/**
 * - `transient`: the dependency failed, and that may pass by itself.
 * - `permanent`: the dependency answered, so the error is passed on as it is.
 * - `bug`: our own code or credentials are wrong.
 * - `shed`: a policy in this process turned the call away.
 * - `cancelled`: nobody waits for the result any more.
 */
export type ErrorKind = 'transient' | 'permanent' | 'bug' | 'shed' | 'cancelled';

/** Something that a policy did. */
export interface PolicyEvent {
  readonly type: string;
  /** The name of the policy: the one it was given, its preset's, or `Class.method`. */
  readonly policy: string;
  /** The partition, for a policy with `partitionBy`. */
  readonly partition?: string;
  /** Set if the policy has `observe`, so that it only would have done this. */
  readonly observed?: boolean;
}

/** Writes to Nest's logger, a few lines for each topic in 30 s at most. */
export interface Log {
  warnOnce(text: string, topic?: string): void;
  warn(topic: string, text: () => string): void;
  /** For a fault in the user's own code, which the call survives. */
  fault(what: string, error: unknown): void;
  /** Writes "`subject` `change`". A subject that flaps has its changes summarised. */
  stateChange(subject: string, level: 'log' | 'warn', change: string): void;
}

/** What the policies of one application share. */
export interface Services {
  readonly log: Log;
  /** Whether the application is shutting down, so that no call should wait any more. */
  readonly stopped: boolean;
  /** Tells of that moment. `add` returns the function that stops listening. */
  readonly stop: { add(listener: (value: undefined) => void): () => void };
  /** Tells when the application has closed. */
  readonly close: Services['stop'];
  /** Short names of what the library is doing without, for the health check. */
  readonly impairments: Set<string>;
  // eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- checks the event
  emit<Event extends PolicyEvent>(event: Event): void;
  /** The kind of an error, if anything recognises it. */
  recognise(error: unknown): ErrorKind | undefined;
  /** For a policy that is about to act on the answer. A signal in `args` may have caused it. */
  classify(error: unknown, args?: readonly unknown[]): ErrorKind;
  /** Whether the work may have happened. */
  isUncertain(error: unknown): boolean;
  /** Calls a user's predicate. If it throws, that is logged and gives nothing. */
  ask<T>(option: string, predicate: () => T): T | undefined;
  /** Set by the test kit: goes around each command to a store. */
  readonly aroundStore?: (send: () => Promise<unknown>) => Promise<unknown>;
  /** Counts work that a shutdown should wait for, until `workEnded`. */
  workBegan(): void;
  workEnded(): void;
}
