import { now, type Services } from '../core/index.js';
import { withinMs } from '../support/time/repeater.js';
import { ignore } from '../util/objects.js';
import type { DistributedState, SharedChange } from './distributed-state.js';
import { SyncLoop } from './sync-loop.js';

const EVERY_MS = 2000;
/** A client may still be connecting. */
const BOOT_WAIT_MS = 1000;

type Adopt = (shared: ReadonlyMap<string, SharedChange>) => void;

/** Sends this instance's live changes to the fleet, and fetches the fleet's. An outage only delays both. */
export class ChangeSync {
  private readonly outbox = new Map<string, { readonly text: string; readonly endsAt: number }>();
  private readonly loop = new SyncLoop(() => this.exchange());
  private started: Promise<void> | undefined;
  private onExchanged = ignore;
  private isClosed = false;

  constructor(
    private readonly state: DistributedState,
    private readonly services: Services,
    private readonly adopt: Adopt,
  ) {
    services.close.add(() => {
      this.isClosed = true;
      this.loop.pause();
    });
  }

  start(): Promise<void> {
    if (this.started) return this.started;
    const first = new Promise<void>((resolve) => (this.onExchanged = resolve));
    this.loop.hurry();
    return (this.started = withinMs(BOOT_WAIT_MS, first).then(ignore));
  }

  publish(id: string, text: string, endsAt: number): void {
    this.outbox.set(id, { text, endsAt });
    this.loop.hurry();
  }

  private async exchange(): Promise<number | undefined> {
    if (this.isClosed) return undefined;
    const { outbox } = this;
    const sent = [...outbox];
    const writes = sent.map(([id, { text, endsAt }]) => ({
      id,
      text,
      ttlMs: Math.max(0, Math.ceil(endsAt - now())),
    }));
    try {
      const shared = await this.state.syncChanges(writes);
      for (const [id, write] of sent) if (outbox.get(id) === write) outbox.delete(id);
      // With more to send, this answer is out of date, and another exchange is due.
      if (outbox.size === 0) this.adopt(new Map(shared.map((it) => [it.id, it])));
    } catch (error) {
      if (outbox.size > 0)
        this.services.log.fault('A live change has not reached the other instances yet', error);
    }
    this.onExchanged();
    return EVERY_MS;
  }
}
