import type { Call, Gate } from '../core/call.js';
import { backgroundTimer, now } from '../core/clock.js';
import { withoutStack } from '../core/errors.js';
import type { StateEvent } from '../core/events.js';
import { type Identity, named, type State } from '../core/partitions.js';
import { grown } from '../retry/backoff.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';
import { CircuitOpenError } from './circuit-open.error.js';
import { OutcomeWindow, SUCCEEDED, type Verdict } from './outcome-window.js';

export type CircuitState = 'closed' | 'open' | 'half-open';

export type OpenReason = Extract<StateEvent, { type: 'circuit-open' }>['reason'];

/** The right to make one call while half-open. */
export interface Probe {
  readonly owner: Breaker;
  readonly epoch: number;
  readonly startedAt: number;
}

/** What callers are told to wait while a probe is out. */
const PROBING_RETRY_AFTER_MS = 1000;

/** The state machine of one circuit. */
export class Breaker implements State<CircuitBreakerSettings>, Gate {
  /** Counts transitions, so that a result from before one can be told and ignored. */
  epoch = 0;
  /** The state when last looked at. Only `open` can have gone out of date. */
  phase: CircuitState = 'closed';
  protected window: OutcomeWindow;
  protected openedAt = 0;
  protected tripped = false;
  protected failedProbes = 0;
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
      this.identity.host.emit({ type: 'circuit-half-open', ...named(this.identity) });
    }
    return this.phase;
  }

  retryAfterMs(time: number): number {
    if (this.phase !== 'open') return Math.min(PROBING_RETRY_AFTER_MS, this.openMs);
    return Math.ceil(this.tripped ? this.openMs : this.openedAt + this.openMs - time);
  }

  refuse(call: Call): Promise<never> {
    const { invocation } = call;
    const { identity } = this;
    const retryAfterMs = this.retryAfterMs(invocation.now);
    invocation.emit({ type: 'circuit-rejected', ...named(identity) });
    return invocation.turnAway(
      withoutStack(() => new CircuitOpenError(identity.policy, retryAfterMs)),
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
    if (epoch !== this.epoch) return;
    const tally = this.window.record(verdict, time);
    if (!tally) return;
    const { failureRateThreshold, slowCall } = this.settings;
    if (tally.failed * 100 >= failureRateThreshold * tally.calls) {
      this.open('failures');
    } else if (slowCall && tally.slow * 100 >= slowCall.rateThreshold * tally.calls) {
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
    this.failedProbes = 0;
    this.window = new OutcomeWindow(this.settings);
    this.enter('closed');
    if (!wasClosed) this.identity.host.emit({ type: 'circuit-closed', ...named(this.identity) });
  }

  protected open(reason: OpenReason, openedAt = now()): void {
    this.enter('open');
    this.openedAt = openedAt;
    for (const listener of this.openListeners ?? []) listener();
    this.identity.host.emit({ type: 'circuit-open', ...named(this.identity), reason });
    this.watchClock();
  }

  private enter(phase: CircuitState): void {
    this.phase = phase;
    this.epoch++;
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
