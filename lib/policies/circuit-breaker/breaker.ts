import {
  backgroundTimer,
  type Call,
  type Circuit,
  type Identity,
  type Key,
  named,
  type Next,
  now,
  type PolicyEvent,
  type State,
  withoutStack,
} from '../../contract/index.js';
import { errorLabel } from '../../classify/error-label.js';
import type { OpenReason, Tally } from '../../fleet/distributed-state.js';
import { grown } from '../../support/time/backoff.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';
import { CircuitOpenError, type Evidence } from './circuit-open.error.js';
import { FAILED, OutcomeWindow, SUCCEEDED, type Verdict } from './outcome-window.js';

export type CircuitState = 'closed' | 'open' | 'half-open';

export type BreakerEvent = PolicyEvent &
  (
    | ({
        readonly type: 'circuit-open';
        readonly reason: OpenReason;
        readonly error?: unknown;
      } & Evidence)
    | { readonly type: 'circuit-half-open' }
    | { readonly type: 'circuit-closed' }
  );

export interface RejectionEvent extends PolicyEvent {
  readonly type: 'circuit-rejected';
}

/** The stretch between two transitions. A result from an earlier one is ignored. */
export interface Period {
  readonly owner: Breaker;
  readonly epoch: number;
}

/** The right to make one call while half-open. */
export interface Probe extends Period {
  readonly startedAt: number;
}

/** What callers are told to wait while a probe is out. */
const PROBING_RETRY_AFTER_MS = 1000;

/** The state machine of one circuit. */
export class Breaker implements State<CircuitBreakerSettings>, Circuit {
  period: Period = { owner: this, epoch: 0 };
  /** The calls that a probe makes through this breaker are a part of that probe. */
  readonly probeKey: Key<Probe> = { inherited: true, expired: ({ epoch }) => epoch !== this.epoch };
  /** The state when last looked at. Only `open` can have gone out of date. */
  phase: CircuitState = 'closed';
  protected window: OutcomeWindow;
  protected openedAt = 0;
  protected tripped = false;
  protected failedProbes = 0;
  /** Why it is not closed. */
  private evidence: Evidence = {};
  private lastFailure: string | undefined;
  private judged: Tally | undefined;
  /** The failure that is being counted. It is not kept, as an error may hold a whole request. */
  private counting: unknown;
  private passedProbes = 0;
  private probes: Probe[] = [];
  private timer: NodeJS.Timeout | undefined;
  private openListeners: Set<() => void> | undefined;

  constructor(
    public settings: CircuitBreakerSettings,
    readonly identity: Identity,
  ) {
    this.window = new OutcomeWindow(settings);
  }

  get epoch(): number {
    return this.period.epoch;
  }

  get state(): CircuitState {
    return this.stateAt(now());
  }

  get idle(): boolean {
    return this.phase !== 'open' && this.probes.length === 0;
  }

  protected get openMs(): number {
    const { openDuration: open } = this.settings;
    if (typeof open === 'number') return open;
    return grown(open.delay, open.factor, this.failedProbes, Math.max(open.delay, open.maxDelay));
  }

  stateAt(time: number): CircuitState {
    if (this.phase === 'open' && !this.tripped && time >= this.openedAt + this.openMs) {
      this.enter('half-open');
      this.identity.services.emit<BreakerEvent>({
        type: 'circuit-half-open',
        ...named(this.identity),
      });
    }
    return this.phase;
  }

  retryAfterMs(time: number): number {
    if (this.phase !== 'open') return Math.min(PROBING_RETRY_AFTER_MS, this.openMs);
    return Math.ceil(this.tripped ? this.openMs : this.openedAt + this.openMs - time);
  }

  /** Turns a call away or, with `observe`, only says that it would. */
  refuse(call: Call, next: Next): Promise<unknown> {
    if (!this.settings.observe) return this.reject(call);
    call.emit<RejectionEvent>({ type: 'circuit-rejected', ...named(this.identity) });
    return next(call);
  }

  /** Runs `count` with the failure at hand, for the event of an opening. */
  withFailure(error: unknown, count: () => void): void {
    this.lastFailure = errorLabel(error);
    this.counting = error;
    count();
    this.counting = undefined;
  }

  reject(call: Call): Promise<never> {
    const { identity, evidence } = this;
    const retryAfterMs = this.retryAfterMs(call.now);
    call.emit<RejectionEvent>({ type: 'circuit-rejected', ...named(identity) });
    return call.reject(
      withoutStack(() => new CircuitOpenError(identity.policy, retryAfterMs, evidence)),
    );
  }

  tryProbe(time: number): Probe | undefined {
    if (this.stateAt(time) !== 'half-open') return undefined;
    // A probe that hangs must not keep the breaker half-open for ever.
    this.probes = this.probes.filter((probe) => time < probe.startedAt + this.openMs);
    if (this.probes.length + this.passedProbes >= this.settings.halfOpenMaxCalls) return undefined;
    const probe = { owner: this, epoch: this.epoch, startedAt: time };
    this.probes.push(probe);
    return probe;
  }

  /** Without a verdict, the probe only gives its place back. */
  finishProbe(probe: Probe, verdict: Verdict | undefined): void {
    if (probe.epoch !== this.epoch) return;
    this.probes = this.probes.filter((other) => other !== probe);
    if (verdict === undefined) return;
    if (verdict !== SUCCEEDED) {
      this.failedProbes++;
      this.open('probe-failed');
    } else if (++this.passedProbes >= this.settings.halfOpenMaxCalls) {
      this.close();
    }
  }

  /** Counts a call that was admitted while closed, in `epoch`. */
  record(epoch: number, verdict: Verdict, time: number): void {
    if (epoch === this.epoch) this.judge(this.window.record(verdict, time));
  }

  /** Counts the failure of a stream that has been counted as a success at its first item. */
  recordLateFailure(epoch: number, wasProbe: boolean, time: number): void {
    // The probe itself may have closed it.
    const isCurrent =
      epoch === this.epoch || (wasProbe && epoch + 1 === this.epoch && this.phase === 'closed');
    if (!isCurrent) return;
    if (this.phase === 'half-open')
      this.finishProbe({ owner: this, epoch, startedAt: time }, FAILED);
    else if (wasProbe) this.open('failures');
    else this.judge(this.window.amend(time));
  }

  private judge(tally: Tally | undefined): void {
    if (tally === undefined) return;
    const { failureRateThreshold, slowCall } = this.settings;
    if (tally.failed * 100 >= failureRateThreshold * tally.calls) {
      this.judged = tally;
      this.open('failures');
    } else if (slowCall !== undefined && tally.slow * 100 >= slowCall.rateThreshold * tally.calls) {
      this.judged = tally;
      this.open('slow-calls');
    }
  }

  /** Opens until `reset`. */
  trip(): void {
    if (this.tripped) return;
    this.tripped = true;
    this.open('manual');
  }

  reset(): void {
    this.close();
  }

  onOpen(listener: () => void): () => void {
    const listeners = (this.openListeners ??= new Set());
    listeners.add(listener);
    return () => listeners.delete(listener);
  }

  configure(settings: CircuitBreakerSettings): void {
    this.settings = settings;
    this.window = this.window.resized(settings);
    this.watchClock();
  }

  dispose(): void {
    clearTimeout(this.timer);
  }

  protected close(): void {
    const wasClosed = this.phase === 'closed';
    this.tripped = false;
    this.evidence = {};
    this.lastFailure = undefined;
    this.failedProbes = 0;
    this.window = new OutcomeWindow(this.settings);
    this.enter('closed');
    if (!wasClosed)
      this.identity.services.emit<BreakerEvent>({
        type: 'circuit-closed',
        ...named(this.identity),
      });
  }

  protected open(reason: OpenReason, openedAt = now()): void {
    this.evidence = reason === 'manual' ? {} : this.evidenceFor(reason);
    this.enter('open');
    this.openedAt = openedAt;
    for (const listener of this.openListeners ?? []) listener();
    this.identity.services.emit<BreakerEvent>({
      type: 'circuit-open',
      ...named(this.identity),
      reason,
      ...this.evidence,
      ...(this.counting !== undefined && { error: this.counting }),
    });
    this.watchClock();
  }

  /** A failed probe goes on from the rate that opened it. One that follows the fleet may have seen nothing. */
  private evidenceFor(reason: OpenReason): Evidence {
    const { lastFailure } = this;
    const { calls, failed, slow } = this.judged ?? this.window.tallyAt(now());
    const rates = calls > 0 && {
      calls,
      failureRate: Math.round((100 * failed) / calls),
      ...(reason === 'slow-calls' && { slowRate: Math.round((100 * slow) / calls) }),
    };
    this.judged = undefined;
    return {
      ...(this.phase === 'closed' ? rates : this.evidence),
      ...(lastFailure && { lastFailure }),
    };
  }

  private enter(phase: CircuitState): void {
    this.phase = phase;
    this.period = { owner: this, epoch: this.epoch + 1 };
    this.probes = [];
    this.passedProbes = 0;
    clearTimeout(this.timer);
  }

  /** Announces the end of the cooldown even if nobody calls or looks. */
  protected watchClock(): void {
    clearTimeout(this.timer);
    if (this.tripped || this.state !== 'open') return;
    this.timer = backgroundTimer(this.retryAfterMs(now()), () => {
      this.watchClock();
    });
  }
}
