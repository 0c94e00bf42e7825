const PHASE_CALLS = 250;
const LONGEST_PHASE_MS = 1000;
/** The time for the calls of the second phase to fail. */
const SETTLING_MS = 500;
const VERDICT_MS = 30_000;
/** A first finding of overload may be chance, so it is soon checked. */
const FIRST_FINDING_MS = 4000;
/** In standard errors. Chance gives this much once in 200 trials. */
const SIGNIFICANT = 2.6;

interface Tally {
  calls: number;
  failures: number;
}

interface Phase extends Tally {
  readonly from: number;
  to: number;
}

function failsMore(one: Tally, other: Tally): boolean {
  const share = (one.failures + other.failures) / (one.calls + other.calls);
  const error = Math.sqrt(share * (1 - share) * (1 / one.calls + 1 / other.calls));
  return one.failures / one.calls - other.failures / other.calls > SIGNIFICANT * error;
}

/**
 * Retries also succeed on a dependency that is overloaded, by taking the places of other calls.
 * To tell, they are held back for a moment: if first attempts then fail less, retries were the cause.
 */
export class OverloadTrial {
  /** First with retries, and then without. */
  private phases: Phase[] = [];
  private current: Phase | undefined;
  private isOverloaded = false;
  private trustedUntil = -Infinity;
  /** After a finding of no overload: the first attempts of that trial, and those since. */
  private cleared: { readonly trial: Tally; readonly since: Tally } | undefined;

  /** A slight overload can pass a trial, and shows only once its retries have piled up. */
  private get hasWorsened(): boolean {
    const { cleared } = this;
    return (
      !!cleared && cleared.since.calls >= PHASE_CALLS && failsMore(cleared.since, cleared.trial)
    );
  }

  /** Whether retries may go beyond the usual share. It starts a trial if one is due. */
  permits(time: number): boolean {
    this.advance(time);
    const [free, held] = this.phases;
    if (free && held && time >= held.to + SETTLING_MS) this.judge(free, held);
    if (time < this.trustedUntil && !this.hasWorsened) return !this.isOverloaded;
    this.trustedUntil = -Infinity;
    this.cleared = undefined;
    if (this.phases.length === 0) this.begin(time, LONGEST_PHASE_MS);
    return true;
  }

  /** How long a retry that is due now must still wait. */
  holdMs(time: number): number {
    this.advance(time);
    const [, held] = this.phases;
    return held ? Math.max(0, held.to - time) : 0;
  }

  noteCall(time: number): void {
    if (this.cleared !== undefined) this.cleared.since.calls++;
    if (this.current === undefined) return;
    const phase = this.advance(time);
    if (phase !== undefined && ++phase.calls >= PHASE_CALLS && this.phases.length === 1)
      phase.to = time;
  }

  noteFailure(startedAt: number): void {
    const phase = this.phases.find(({ from, to }) => startedAt >= from && startedAt <= to);
    if (phase) phase.failures++;
    if (this.cleared) this.cleared.since.failures++;
  }

  private advance(time: number): Phase | undefined {
    const { current } = this;
    if (!current || time <= current.to) return current;
    if (this.phases.length === 1) this.begin(time, current.to - current.from);
    else this.current = undefined;
    return this.current;
  }

  private begin(from: number, lengthMs: number): void {
    this.phases.push((this.current = { from, to: from + lengthMs, calls: 0, failures: 0 }));
  }

  private judge(free: Phase, held: Phase): void {
    const wasOverloaded = this.isOverloaded;
    this.isOverloaded = failsMore(free, held);
    const trial = { calls: free.calls + held.calls, failures: free.failures + held.failures };
    if (!this.isOverloaded) this.cleared = { trial, since: { calls: 0, failures: 0 } };
    this.trustedUntil =
      held.to + (this.isOverloaded && !wasOverloaded ? FIRST_FINDING_MS : VERDICT_MS);
    this.phases = [];
  }
}
