import type { PolicyEvent } from '../../contract/index.js';

/** Why a retry that was due did not happen. */
export type WithheldReason =
  | keyof typeof WITHHELD_ADVICE
  | 'deadline'
  | 'circuit-open'
  | 'shutdown'
  | 'cancelled'
  | 'wait-too-long'
  | 'backoff-failed'
  | 'vetoed'
  | 'not-retriable';

export type RetryEvent = PolicyEvent & { readonly error: unknown } & (
    | {
        readonly type: 'retry';
        /** The attempt that failed. */
        readonly attempt: number;
        readonly delayMs: number;
      }
    | { readonly type: 'retry-withheld'; readonly reason: WithheldReason }
    | { readonly type: 'retry-exhausted'; readonly attempts: number }
    | { readonly type: 'retry-succeeded'; readonly attempts: number }
  );

/** For the reasons that a setting can change. */
export const WITHHELD_ADVICE = {
  budget: 'its retry budget is spent. To allow more, raise `budget`, or set it to false',
  'retried-below': 'an inner retry had already given up on it. To retry it too, set `retryIf`',
  'server-said-no': 'the server asked for no retry. To retry all the same, set `retryIf`',
  'transaction-aborted':
    'the transaction around it can only be rolled back. Put a @Retry outside that transaction',
  'outcome-unknown':
    'the attempt may have had an effect. If repeating it is safe, add @Retry({ idempotent: true })',
  'response-begun': 'a part of its response had been sent. Retry the call that fetches the data',
  'stream-used': 'a stream among its arguments had been used. Open the stream inside the method',
  'unsafe-write':
    'it had sent a POST or PATCH without an Idempotency-Key, which may have taken effect. ' +
    'Send a key or, if repeating it is safe, set `idempotent: true`',
};
