import type { CallNode } from '../core/call.js';
import type { Doubt } from './doubt.js';
import type { Operation } from './operation.js';
import { MAY_HAVE_ACTED, READS_ONLY, REPORTS_EFFECTS } from './shared-keys.js';

/** Tells the calls around one attempt whether it may have had an effect. */
export class Effects {
  private constructor(
    private readonly doubts: readonly Doubt[],
    /** The call around this one, if it has asked. */
    private readonly asker: CallNode | undefined,
  ) {
    asker?.report(MAY_HAVE_ACTED, 1);
    for (const doubt of doubts) doubt.attemptBegan();
  }

  /** Nothing if nobody asks, or if the call only reads. */
  static watch(
    call: CallNode,
    operation: Operation | undefined,
    standsIn: boolean,
  ): Effects | undefined {
    const asker = !standsIn && call.get(REPORTS_EFFECTS) ? call.enclosing : undefined;
    if (!(asker ?? operation?.watchers.length) || call.get(READS_ONLY)) return undefined;
    return new Effects(operation?.watchers ?? [], asker);
  }

  succeeded(): void {
    for (const doubt of this.doubts) doubt.attemptEnded();
  }

  failed(call: CallNode, error: unknown, wasCut: boolean): void {
    if (this.asker && !wasCut && !call.services.isUncertain(error))
      this.asker.report(MAY_HAVE_ACTED, -1);
    for (const doubt of this.doubts) doubt.attemptEnded({ error, wasCut });
  }
}
