import { createHash } from 'node:crypto';
import { concatMap, dematerialize, isObservable, materialize } from 'rxjs';
import { queueUp } from '../contract/waiting.js';
import type { Call, Work } from '../core/contract.js';
import type { FaultSettings } from './fault.options.js';

/** A fault that has been injected. */
export interface Fault {
  /** How many attempts it has struck. */
  readonly hits: number;
  /** Removes it. Attempts that it is holding up go on. */
  heal(): void;
}

interface Effect {
  /** `Infinity` for a hang. */
  readonly holdMs?: number;
  readonly createError?: () => unknown;
  readonly afterWork?: boolean;
}

/** From 0 up to 100, and always the same for one seed and turn. */
function roll(seed: number, turn: number): number {
  return (createHash('sha256').update(`${seed} ${turn}`).digest().readUInt32BE() / 2 ** 32) * 100;
}

export class InjectedFault implements Fault {
  hits = 0;
  private turn = 0;
  private healed = false;
  private readonly held = new Set<(value: undefined) => void>();

  constructor(
    readonly target: string,
    private readonly settings: FaultSettings,
    private readonly effect: Effect,
  ) {}

  heal(): void {
    this.healed = true;
    for (const release of this.held) release(undefined);
  }

  /** Puts the fault in front of `work`. */
  around(work: Work): Work {
    return (call) => (this.strikes() ? this.strike(call, work) : work(call));
  }

  /** Puts the fault in front of something that is no attempt, and can only fail. */
  async failing(work: () => unknown): Promise<unknown> {
    if (!this.strikes()) return work();
    if (this.effect.afterWork) await work();
    throw this.effect.createError?.();
  }

  private strikes(): boolean {
    const { times = Infinity, percent, seed } = this.settings;
    if (this.healed || this.hits >= times || roll(seed, this.turn++) >= percent) return false;
    this.hits++;
    return true;
  }

  private async strike(call: Call, work: Work): Promise<unknown> {
    if (!this.effect.afterWork) return this.takeEffect(call).then(() => work(call));
    const answer = await work(call);
    if (!isObservable(answer)) return this.takeEffect(call).then(() => answer);
    // An Observable does its work once subscribed to, and answers with its first notification.
    return answer.pipe(
      materialize(),
      concatMap(async (notification, index) => {
        if (index === 0 && notification.kind !== 'E') await this.takeEffect(call);
        return notification;
      }),
      dematerialize(),
    );
  }

  private async takeEffect(call: Call): Promise<void> {
    const { holdMs, createError } = this.effect;
    if (holdMs !== undefined && !this.healed) await this.hold(call, holdMs);
    if (createError) throw createError();
  }

  /** Like a client that obeys its signal, it rejects when the attempt is cancelled. */
  private hold(call: Call, ms: number): Promise<unknown> {
    return queueUp(call, Number.isFinite(ms) ? ms : undefined, (release) => {
      this.held.add(release);
      return () => this.held.delete(release);
    });
  }
}
