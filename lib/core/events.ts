// No interface, as a user's declaration files could not write one out.
type Named = Readonly<{
  /** The name of the policy: the one it was given, its preset's, or `Class.method`. */
  readonly policy: string;
  /** The partition, for a policy with `partitionBy`. */
  readonly partition?: string;
}>;

/** Why a retry that was due did not happen. */
export type WithheldReason =
  'budget' | 'retried-below' | 'server-said-no' | 'response-begun' | 'stream-used' | 'unsafe-write';

export type CallEvent = Named &
  (
    | { readonly type: 'timeout'; readonly kind: 'attempt' | 'total'; readonly timeoutMs: number }
    | {
        readonly type: 'retry';
        /** The attempt that failed. */
        readonly attempt: number;
        readonly delayMs: number;
        readonly error: unknown;
      }
    | { readonly type: 'retry-withheld'; readonly reason: WithheldReason; readonly error: unknown }
    | { readonly type: 'retry-exhausted'; readonly attempts: number; readonly error: unknown }
    | { readonly type: 'hedge'; readonly hedge: number }
    | { readonly type: 'hedge-withheld' }
    | { readonly type: 'rate-limited' }
    | { readonly type: 'circuit-rejected' }
    | { readonly type: 'bulkhead-rejected' }
    | { readonly type: 'bulkhead-reclaimed' }
    | { readonly type: 'fallback'; readonly label: string; readonly error: unknown }
    | { readonly type: 'idempotent-replay' }
    | { readonly type: 'idempotent-recovered' }
    | { readonly type: 'idempotency-store-failed'; readonly error: unknown }
  );

export type StateEvent = Named &
  (
    | {
        readonly type: 'circuit-open';
        readonly reason: 'failures' | 'slow-calls' | 'probe-failed' | 'manual';
      }
    | { readonly type: 'circuit-half-open' }
    | { readonly type: 'circuit-closed' }
    // The `policy` of these two is `distributedState`.
    | { readonly type: 'distributed-state-lost'; readonly error: unknown }
    | { readonly type: 'distributed-state-restored' }
  );

/** Something a policy did. Those that belong to a call also name its `method`. */
export type ResilienceEvent = (CallEvent & { readonly method: string }) | StateEvent;
