const PHASE_CALLS = 250;
const LONGEST_PHASE_MS = 1000;
/** The time for the calls of the second phase to fail. */
const SETTLING_MS = 500;
const VERDICT_MS = 30_000;
/** A first finding of overload may be chance, so it is soon checked. */
const FIRST_FINDING_MS = 4000;
/** In standard errors. Chance gives this much once in 200 trials. */
const SIGNIFICANT = 2.6;

interface Phase {
  readonly from: number;
  to: number;
  calls: number;
  failures: number;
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

  /** Whether retries may go beyond the usual share. It starts a trial if one is due. */
  permits(time: number): boolean {
    this.advance(time);
    const [free, held] = this.phases;
    if (free && held && time >= held.to + SETTLING_MS) this.judge(free, held);
    if (time < this.trustedUntil) return !this.isOverloaded;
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
    if (!this.current) return;
    const phase = this.advance(time);
    if (phase && ++phase.calls >= PHASE_CALLS && this.phases.length === 1) phase.to = time;
  }

  noteFailure(startedAt: number): void {
    const phase = this.phases.find(({ from, to }) => startedAt >= from && startedAt <= to);
    if (phase) phase.failures++;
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
    const share = (free.failures + held.failures) / (free.calls + held.calls);
    const error = Math.sqrt(share * (1 - share) * (1 / free.calls + 1 / held.calls));
    const wasOverloaded = this.isOverloaded;
    this.isOverloaded =
      free.failures / free.calls - held.failures / held.calls > SIGNIFICANT * error;
    this.trustedUntil =
      held.to + (this.isOverloaded && !wasOverloaded ? FIRST_FINDING_MS : VERDICT_MS);
    this.phases = [];
  }
}
