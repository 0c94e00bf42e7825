import { randomBytes } from 'node:crypto';
import { now, type PolicyEvent, type Services } from '../core/index.js';
import { explain } from '../support/logging/log.js';
import type { SharingSettings } from '../support/partitions.js';
import { ignore } from '../util/objects.js';
import { AnswerWatch } from './answer-watch.js';
import type { DistributedState, Place } from './distributed-state.js';
import { SyncLoop } from './sync-loop.js';

const IMPAIRMENT = 'distributed-state';
const POLICY = 'distributedState';
const PING_EVERY_MS = 1000;
/** A client queues what it cannot send, so pings that get no answer are few. */
const UNANSWERED_PING_MS = 5000;

/** Its `policy` is `distributedState`. */
export type FleetEvent = PolicyEvent &
  (
    | { readonly type: 'distributed-state-lost'; readonly error: unknown }
    | { readonly type: 'distributed-state-restored' }
  );

/** By what all the services of one application have in common. */
const links = new WeakMap<Services['close'], FleetLink>();

/** The application's link, for a policy that is `distributed`. Nothing is sent until there is one. */
export function fleetLinkFor(
  { distributed }: SharingSettings,
  services: Services,
  { distributedState }: { readonly distributedState?: DistributedState },
): FleetLink | undefined {
  if (!distributed || !distributedState) return undefined;
  const { close } = services;
  if (!links.has(close)) links.set(close, new FleetLink(distributedState, services));
  return links.get(close);
}

/** One application's way to the distributed state. While that is down, nobody waits for it. */
export class FleetLink {
  readonly instance = randomBytes(9).toString('base64url');
  isUp = true;
  isClosed = false;
  /** Counts outages. */
  losses = 0;
  private tokens = 0;
  private answeredAt = -Infinity;
  private pingedAt = -Infinity;
  /** On a Cluster, only the server that failed can say that it is back. */
  private suspect: Place = { kind: 'breakers' };
  private readonly watch = new SyncLoop(() => this.check());
  private readonly answers: AnswerWatch;

  constructor(
    private readonly state: DistributedState,
    readonly services: Services,
  ) {
    this.answers = new AnswerWatch(state.timeoutMs);
    services.close.add(() => {
      this.isClosed = true;
      this.watch.pause();
    });
    // It keeps the health check true of an instance that has no calls.
    this.watch.hurry();
  }

  /** Unique in the fleet. */
  token(): string {
    return `${this.instance}.${(this.tokens++).toString(36)}`;
  }

  /** Resolves with nothing if there is no answer in time, and at once during an outage. */
  async ask<T>(
    place: Place,
    send: (state: DistributedState) => Promise<T>,
  ): Promise<T | undefined> {
    if (!this.isUp) return undefined;
    try {
      return await this.inTime(send(this.state));
    } catch (error) {
      this.lose(place, error);
      return undefined;
    }
  }

  /** Sends even during an outage, which may be this instance's alone, and waits for nothing. */
  tell(send: (state: DistributedState) => Promise<unknown>): void {
    send(this.state).catch(ignore);
  }

  private async inTime<T>(answer: Promise<T>): Promise<T> {
    const value = await this.answers.inTime(answer);
    this.answeredAt = now();
    return value;
  }

  private async check(): Promise<number | undefined> {
    if (this.isClosed) return undefined;
    const time = now();
    if (!this.isUp) {
      if (time >= this.pingedAt + UNANSWERED_PING_MS) await this.tryAgain();
    } else if (time >= this.answeredAt + PING_EVERY_MS) {
      await this.ask(this.suspect, (state) => state.ping(this.suspect));
    }
    return PING_EVERY_MS;
  }

  private async tryAgain(): Promise<void> {
    this.pingedAt = now();
    const ping = this.state.ping(this.suspect).finally(() => (this.pingedAt = -Infinity));
    try {
      await this.inTime(ping);
    } catch {
      return;
    }
    this.isUp = true;
    this.services.impairments.delete(IMPAIRMENT);
    this.services.log.stateChange('Distributed state', 'log', 'is shared again');
    this.services.emit<FleetEvent>({ type: 'distributed-state-restored', policy: POLICY });
  }

  private lose(place: Place, error: unknown): void {
    if (!this.isUp) return;
    this.isUp = false;
    // At shutdown the client may be closed before we are done with it.
    if (this.isClosed) return;
    this.losses++;
    this.suspect = place;
    this.services.impairments.add(IMPAIRMENT);
    const change = `is out of reach, so each instance keeps its own limits: ${explain(error)}`;
    this.services.log.stateChange('Distributed state', 'warn', change);
    this.services.emit<FleetEvent>({ type: 'distributed-state-lost', policy: POLICY, error });
  }
}
