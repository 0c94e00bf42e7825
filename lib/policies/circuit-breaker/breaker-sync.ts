import { now, type Partitions } from '../../contract/index.js';
import type { BreakerReply } from '../../fleet/distributed-state.js';
import type { FleetLink } from '../../fleet/fleet-link.js';
import { SyncLoop } from '../../fleet/sync-loop.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';
import type { BreakerReporter, FleetBreaker } from './fleet-breaker.js';

/** Two of these, one to tell and one to hear, and two round trips fit in a second. */
const SYNC_EVERY_MS = 400;
/** Keeps each run of the store's script short. */
const MAX_REPORTS = 200;

/** The breakers under one name. */
export type FleetBreakers = Partitions<CircuitBreakerSettings, FleetBreaker>;

const syncs = new WeakMap<FleetLink, BreakerSync>();

/** One exchange carries the reports of all of an instance's breakers, and brings back all news. */
export class BreakerSync implements BreakerReporter {
  private readonly byName = new Map<string, FleetBreakers>();
  private readonly urgent = new Set<FleetBreaker>();
  private readonly regular = new Set<FleetBreaker>();
  private readonly loop = new SyncLoop(() => this.exchange());
  private cursor = 0;
  private seen = 0;
  private generation: number | undefined;
  private mustRewind = false;
  private regularAt = -Infinity;
  private regularLeft = 0;
  private losses = 0;

  private constructor(readonly link: FleetLink) {
    // What is urgent, such as a trip by hand, still goes out.
    link.services.close.add(() => {
      this.loop.pause();
    });
  }

  static of(link: FleetLink): BreakerSync {
    const sync = syncs.get(link) ?? new BreakerSync(link);
    syncs.set(link, sync);
    return sync;
  }

  /** Keeps these breakers up to date, until they are disposed of. */
  follow(breakers: FleetBreakers): void {
    if (this.byName.get(breakers.identity.policy) === breakers) return;
    this.byName.set(breakers.identity.policy, breakers);
    this.mustRewind = true;
    this.loop.hurry();
  }

  later(breaker: FleetBreaker): void {
    this.regular.add(breaker);
  }

  atOnce(breaker: FleetBreaker): void {
    this.urgent.add(breaker);
    this.loop.hurry();
  }

  forget(breaker: FleetBreaker): void {
    this.regular.delete(breaker);
    // A call may be waiting for its claim. During an outage none is, and the set must not grow.
    if (!this.link.isUp && this.urgent.delete(breaker)) breaker.outbox.grantClaims();
  }

  private async exchange(): Promise<number | undefined> {
    const { link } = this;
    for (const [name, { isDisposed }] of this.byName) if (isDisposed) this.byName.delete(name);
    const isActive = (): boolean => !link.isClosed && this.byName.size > 0;
    if (!isActive() && this.urgent.size === 0) return undefined;
    const startedAt = now();
    if (link.isUp) await this.send(startedAt);
    // Probes that asked meanwhile go ahead too.
    if (!link.isUp) for (const breaker of this.urgent) breaker.outbox.grantClaims();
    return isActive() ? SYNC_EVERY_MS - (now() - startedAt) : undefined;
  }

  private async send(time: number): Promise<void> {
    const { link } = this;
    if (this.losses !== link.losses) for (const breaker of this.breakers()) breaker.doubt();
    this.losses = link.losses;
    if (this.mustRewind) this.cursor = 0;
    this.mustRewind = false;

    const batch = this.nextBatch(time).map((breaker) => {
      const { settle, ...letters } = breaker.outbox.take();
      return { breaker, settle, report: { ...breaker.describe(), ...letters } };
    });
    const { generation, cursor, seen } = this;
    const reports = batch.map(({ report }) => report);
    const reply = await link.ask({ kind: 'breakers' }, (state) =>
      state.syncBreakers({ instance: link.instance, generation, cursor, seen, reports }),
    );

    if (reply) this.apply(reply);
    for (const { breaker, settle } of batch) {
      settle(reply?.granted);
      if (!reply) this.urgent.add(breaker);
    }
    if (reply && (reply.hasMore || this.urgent.size > 0 || this.regularLeft > 0)) this.loop.hurry();
  }

  /** A round of regular reports may take several batches, but ends however busy the breakers are. */
  private nextBatch(time: number): FleetBreaker[] {
    if (time >= this.regularAt + SYNC_EVERY_MS / 2 && this.regularLeft === 0) {
      this.regularAt = time;
      this.regularLeft = this.regular.size;
    }
    const batch = new Set<FleetBreaker>();
    for (const breaker of this.urgent) if (batch.size < MAX_REPORTS) batch.add(breaker);
    for (const breaker of this.regular) {
      if (batch.size === MAX_REPORTS || this.regularLeft === 0) break;
      batch.add(breaker);
      this.regularLeft--;
    }
    for (const breaker of batch) {
      this.urgent.delete(breaker);
      this.regular.delete(breaker);
    }
    this.regularLeft = Math.min(this.regularLeft, this.regular.size);
    return [...batch];
  }

  private apply({ generation, cursor, circuits }: BreakerReply): void {
    if (generation !== (this.generation ??= generation)) {
      this.generation = generation;
      this.seen = 0;
      this.mustRewind = true;
      for (const breaker of this.breakers()) breaker.orphan();
      this.loop.hurry();
      return;
    }
    for (const circuit of this.link.isClosed ? [] : circuits) {
      const { policy, partition } = circuit.subject;
      const named = this.byName.get(policy);
      // Another release may have partitions under this name where this one has none.
      if (!named || named.isDisposed || (partition === undefined) !== (named.single !== undefined))
        continue;
      const breaker = circuit.state === 'closed' ? named.peek(partition) : named.get(partition);
      breaker?.adopt(circuit, circuit.epoch > this.seen);
    }
    this.cursor = cursor;
    this.seen = Math.max(this.seen, cursor);
  }

  private breakers(): FleetBreaker[] {
    return [...this.byName.values()].flatMap((named) => named.all());
  }
}
