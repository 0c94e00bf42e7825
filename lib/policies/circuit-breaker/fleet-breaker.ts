import { type Identity, now } from '../../contract/index.js';
import {
  type BreakerReport,
  type FleetCircuit,
  LONE_WITNESS_MS,
  type OpenReason,
  type ProbeResult,
  subjectOf,
  type Tally,
} from '../../fleet/distributed-state.js';
import type { FleetLink } from '../../fleet/fleet-link.js';
import { BreakerOutbox } from './breaker-outbox.js';
import { rulesOf } from './breaker-rules.js';
import { Breaker, type Probe } from './breaker.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';
import { SUCCEEDED, type Verdict } from './outcome-window.js';

/** Carries breakers' reports to the fleet. */
export interface BreakerReporter {
  readonly link: FleetLink;
  /** With the next regular exchange. */
  later(breaker: FleetBreaker): void;
  atOnce(breaker: FleetBreaker): void;
  forget(breaker: FleetBreaker): void;
}

/**
 * A breaker that opens on its own evidence like any other, and also follows the fleet's circuit.
 * So it decides every call from memory, and needs nothing new when the fleet is out of reach.
 */
export class FleetBreaker extends Breaker {
  readonly outbox = new BreakerOutbox();
  /** The fleet's circuit, while that is what keeps this one from being closed. */
  private circuit: FleetCircuit | undefined;
  private mayProbeAt = 0;
  private hasCalls = false;
  private isKnown = false;
  private openedBySlowCalls = false;
  private readonly tokens = new WeakMap<Probe, string>();

  constructor(
    settings: CircuitBreakerSettings,
    identity: Identity,
    private readonly reporter: BreakerReporter,
  ) {
    super(settings, identity);
  }

  override get idle(): boolean {
    return super.idle && !this.circuit && !this.outbox.hasNews;
  }

  /** Tells the fleet that this instance uses the dependency, and so has a vote. */
  noteCall(): void {
    if (this.hasCalls) return;
    this.hasCalls = true;
    // New partitions may be many, so they wait for the regular exchange.
    if (this.isKnown || this.identity.partition !== undefined) this.reporter.later(this);
    else this.reporter.atOnce(this);
    this.isKnown = true;
  }

  override record(epoch: number, verdict: Verdict, time: number): void {
    this.noteCall();
    super.record(epoch, verdict, time);
  }

  override recordLateFailure(epoch: number, wasProbe: boolean, time: number): void {
    this.noteCall();
    super.recordLateFailure(epoch, wasProbe, time);
  }

  override tryProbe(time: number): Probe | undefined {
    const isAnothersTurn = this.circuit && this.reporter.link.isUp && time < this.mayProbeAt;
    return isAnothersTurn ? undefined : super.tryProbe(time);
  }

  /** Asks for the fleet's permission, if this probe needs it. */
  claim(probe: Probe): Promise<boolean> | undefined {
    const { link } = this.reporter;
    if (!this.circuit || !link.isUp) return undefined;
    const token = link.token();
    this.tokens.set(probe, token);
    this.reporter.atOnce(this);
    return this.outbox.claim(token);
  }

  /** Gives back the place of a probe that will not run, and the fleet's permission if it has that. */
  dropProbe(probe: Probe, granted: boolean): void {
    if (granted) this.tell('uncounted', this.tokens.get(probe));
    super.finishProbe(probe, undefined);
  }

  override finishProbe(probe: Probe, verdict: Verdict | undefined): void {
    const token = this.tokens.get(probe);
    if (probe.epoch === this.epoch) {
      // A probe that ran during an outage has no token. Only its success is the fleet's business.
      if (verdict === SUCCEEDED) this.tell('passed', token);
      else if (token) this.tell(verdict === undefined ? 'uncounted' : 'failed', token);
    }
    super.finishProbe(probe, verdict);
  }

  override trip(): void {
    this.order('trip');
    super.trip();
  }

  override reset(): void {
    this.order('reset');
    super.reset();
  }

  override dispose(): void {
    super.dispose();
    this.reporter.forget(this);
  }

  /** The part of a report that is not in the outbox. */
  describe(): Pick<BreakerReport, 'subject' | 'rules' | 'tally' | 'alone'> {
    const { hasCalls, failedProbes } = this;
    const time = now();
    const about = { subject: subjectOf(this.identity), rules: rulesOf(this.settings) };
    this.hasCalls = false;
    if (this.phase === 'closed' || this.circuit || this.tripped) {
      return hasCalls ? { ...about, tally: this.window.tallyAt(time) } : about;
    }

    // An instance that has given up sees no more calls, so it stands for ones that all went wrong.
    const calls = Math.max(this.window.tallyAt(time).calls, about.rules.minimumCalls);
    const bad = this.openedBySlowCalls ? 'slow' : 'failed';
    const tally: Tally = { calls, failed: 0, slow: 0, [bad]: calls };
    const forMs = Math.floor(time - this.openedAt);
    if (forMs < LONE_WITNESS_MS) this.reporter.later(this);
    return { ...about, tally, alone: { forMs, failedProbes } };
  }

  /** `isNew` says that the transition came after the previous exchange. */
  adopt(circuit: FleetCircuit, isNew: boolean): void {
    if (this.outbox.hasNews) return;
    const previous = this.circuit;
    if (circuit.state === 'closed') {
      if (previous || this.tripped || (isNew && !circuit.mine)) this.close();
      return;
    }
    this.circuit = circuit;
    this.mayProbeAt = now() + circuit.probeInMs;
    if (previous?.epoch === circuit.epoch) return;

    const tripped = circuit.state === 'tripped';
    const wasAnnounced = this.phase === 'open' && (this.tripped || !tripped);
    this.tripped = tripped;
    this.failedProbes = circuit.failedProbes;
    this.openedAt = now() + circuit.openForMs - this.openMs;
    if (wasAnnounced) this.watchClock();
    else super.open(circuit.reason ?? 'failures', this.openedAt);
  }

  /** After an outage: what it follows may be gone by now. */
  doubt(): void {
    if (!this.circuit) return;
    this.outbox.asks = true;
    this.reporter.later(this);
  }

  /** After the store lost its data. A trip by hand is put back; any other opening runs out here. */
  orphan(): void {
    this.circuit = undefined;
    if (this.tripped && !this.outbox.order) this.order('restore');
  }

  protected override open(reason: OpenReason): void {
    if (reason !== 'probe-failed') this.openedBySlowCalls = reason === 'slow-calls';
    this.reporter.atOnce(this);
    super.open(reason);
  }

  protected override close(): void {
    // Its vote for opening is withdrawn.
    if (!this.circuit && this.phase === 'half-open') this.noteCall();
    this.circuit = undefined;
    super.close();
  }

  private tell(outcome: ProbeResult['outcome'], token = this.reporter.link.token()): void {
    if (!this.circuit) return;
    const result = { token, epoch: this.circuit.epoch, outcome };
    this.outbox.addResult(result, this.settings.halfOpenMaxCalls);
    this.mayProbeAt = 0;
    this.reporter.atOnce(this);
  }

  private order(order: BreakerReport['order']): void {
    this.outbox.order = order;
    this.reporter.atOnce(this);
  }
}
