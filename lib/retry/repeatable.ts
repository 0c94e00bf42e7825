import type { Call } from '../core/call.js';
import type { WithheldReason } from '../core/events.js';
import { indexOfUsedStream } from '../core/one-shot.js';

/** Why another attempt would corrupt the answer or repeat a write, if it would. */
export function obstacleToRepeat(
  { invocation, args }: Call,
  isIdempotent: boolean,
  isStillRunning: boolean,
): WithheldReason | undefined {
  const writer = invocation.route?.writer;
  if (writer?.begun || writer?.isPiped) return 'response-begun';
  if (!invocation.copiesInput && indexOfUsedStream(args, isStillRunning) >= 0) return 'stream-used';
  return invocation.unsafeWrites > 0 && !isIdempotent ? 'unsafe-write' : undefined;
}
