import { causeChain } from '../classify/cause-chain.js';
import { COPIES_INPUT, EXHAUSTED, UNSAFE_WRITES, writerOf } from '../context/index.js';
import type { Call } from '../core/index.js';
import { indexOfUsedStream } from '../support/values/one-shot.js';
import { guarded } from '../util/objects.js';
import type { Placement } from './definition.js';

export type Obstacle = 'response-begun' | 'stream-used' | 'unsafe-write';

/** Why another attempt would corrupt the answer or repeat a write, if it would. */
export function obstacleToRepeat(
  call: Call,
  isIdempotent: boolean,
  isStillRunning: boolean,
): Obstacle | undefined {
  const writer = writerOf(call);
  if (writer?.begun || writer?.isPiped) return 'response-begun';
  if (!call.get(COPIES_INPUT) && indexOfUsedStream(call.args, isStillRunning) >= 0)
    return 'stream-used';
  return call.reported(UNSAFE_WRITES) && !isIdempotent ? 'unsafe-write' : undefined;
}

/** For the `check` of a policy that repeats: what speaks against that on this method. */
export function checkRepeatable(
  decorator: string,
  isIdempotent: boolean,
  { method, siblings }: Placement,
): string | undefined {
  if (!method?.write || isIdempotent || siblings.idempotent?.transactional) return undefined;
  return (
    `running a ${method.write} twice may repeat its writes. If that is safe, ` +
    `write @${decorator}({ idempotent: true }); or move @${decorator} to the call that may fail.`
  );
}

/** Tells the retries around this call, here and in the calling service, not to repeat the work. */
export function markExhausted(call: Call, failure: unknown): void {
  const isFailure = (error: unknown): boolean => {
    const chain: unknown[] = causeChain(error);
    // A cause that is no object, such as a string, is not in the chain.
    const lastCause = guarded(() => (chain.at(-1) as Error | undefined)?.cause);
    return [error, ...chain, lastCause ?? error].includes(failure);
  };
  call.report(EXHAUSTED, [isFailure]);
}

/** Whether a retry gave up on this failure, or on its cause, during this call. */
export function isExhausted(call: Call, error: unknown): boolean {
  return call.reported(EXHAUSTED)?.some((recognises) => recognises(error)) ?? false;
}
