import { setImmediate as nextTurn } from 'node:timers/promises';
// The invariants. Each is judged from what callers, methods and `ResilienceService` can see.
import { getEventListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { compose, ResilienceError } from 'nestjs-ballast';
import { abortError } from '../../lib/classify/errors.js';
import { deferred } from '../support/async.js';
import { inside, layersOf, longestMs, mostRuns, startsAtOnce, TIGHT_BUDGET } from './model.js';
import type { Layer } from './scenario.js';
import { partitionOf } from './subject.js';
import { type CallRecord, FALLBACK_VALUE, type RunRecord, type World } from './world.js';

type Stateful = Extract<Layer, { state: number }>;

const hasKey = ({ method }: CallRecord) => layersOf(method, 'idempotent').length > 0;
const isShared = ({ method }: CallRecord) => layersOf(method, 'coalesce').length > 0;
const sameKey = (a: CallRecord, b: CallRecord) =>
  a.method === b.method && a.plan.key === b.plan.key;
/** Neither over, nor an Observable that has begun to emit. */
const isWaiting = (call: CallRecord) => !call.outcome && call.values.length === 0;

function isBelow(run: RunRecord, ancestor: RunRecord) {
  const { parent } = run.call;
  return parent !== undefined && (parent === ancestor || isBelow(parent, ancestor));
}

export class Referee {
  readonly violations: string[] = [];
  private readonly beganAt: number;
  /** The runs that each breaker of the application has admitted since it last changed state. */
  private readonly probes: RunRecord[][] = [[], []];

  constructor(private readonly world: World) {
    this.beganAt = this.now;
    world.onStart = (run, seenCaller) => this.runStarted(run, seenCaller);
    world.subject.resilience.events$.subscribe(({ type, policy }) => {
      if (type === 'coalesced') world.noteJoin();
      if (/^circuit-(open|half-open|closed)/.test(type)) this.probes[Number(policy.at(-1))] = [];
    });
  }

  private get now() {
    return this.world.clock.now;
  }

  require(holds: unknown, invariant: string, subject = '') {
    if (!holds) this.violations.push(`${invariant} (${subject} at ${this.now - this.beganAt} ms)`);
  }

  /** Whenever nothing more can happen without time passing. */
  async atRest() {
    const { calls, runs, subject } = this.world;
    for (const call of calls) if (!call.outcome) this.mayBePending(call);
    for (const run of runs) if (run.live) this.mayBeLive(run);
    for (const { policy, active, queued, limit } of subject.resilience.snapshot().bulkheads) {
      const settings = this.world.scenario.bulkheads[Number(policy.at(-1))];
      this.require(active >= 0 && active <= settings.limit, 'limit: slots', policy);
      // Without a queue, critical calls have a lane of ten.
      this.require(queued <= (settings.maxQueue || 10), 'limit: queue', policy);
      this.require(queued === 0 || active >= limit, 'leak: a waiter beside a free slot', policy);
    }
    for (const state of [0, 1]) await this.probeIsFree(state);
  }

  /** Once every hang has ended, and everything has had time to finish. */
  async atEnd() {
    const { calls, runs, subject, clock } = this.world;
    for (const call of calls) this.endedProperly(call);
    for (const run of runs) this.require(!run.live, 'leak: a run never ended', run.name);
    for (const signal of new Set(calls.flatMap((call) => call.signal ?? []))) {
      this.require(getEventListeners(signal, 'abort').length === 0, 'leak: listener');
    }
    this.require(subject.claims.size === 0, 'leak: claim');
    this.require(clock.libraryTimers.length === 0, 'leak: timer');

    const { bulkheads, coalescers, methods } = subject.resilience.snapshot();
    for (const { policy, running, waiting } of coalescers) {
      this.require(running === 0 && waiting === 0, 'leak: shared run', policy);
    }
    for (const { policy, active, queued } of bulkheads) {
      this.require(active === 0 && queued === 0, 'leak: slot', policy);
    }
    this.world.scenario.methods.forEach((method, index) => {
      const counts = methods.find((one) => one.method === `Service.method${index}`)?.calls;
      if (method.form === 'compose') return;
      const counted = Object.values(counts!).reduce((sum, count) => sum + count);
      const made = calls.filter((call) => call.method === method).length;
      this.require(counted === made, 'once: each call is counted once', `method ${index}`);
    });
    for (const state of [0, 1]) await this.standaloneSlotsAreFree(state);
  }

  /** When no call is pending and no method is running. */
  async whenIdle() {
    await nextTurn();
    const holding = this.world.clock.libraryTimers.filter((timer) => timer.hasRef());
    this.require(holding.length === 0, 'leak: an idle timer holds the process open');
  }

  private runStarted(run: RunRecord, seenCaller: CallRecord | undefined) {
    const { call, name } = run;
    const { method } = call;
    this.require(seenCaller === call, "context: a run is in its caller's async context", name);
    const pending = this.callersOf(run).filter(({ outcome }) => !outcome);
    this.require(pending.length > 0, 'once: no run starts after its call is over', name);
    this.require(
      pending.some(({ signal }) => !signal?.aborted),
      'cancel: no run starts after an abort',
      name,
    );
    if (isShared(call) && !call.parent) this.sharesWhatItCan(run);
    this.require(call.runs.length <= mostRuns(method.layers), 'limit: attempts', name);
    this.withinBudget(run);
    for (const layer of layersOf(method, 'bulkhead')) this.withinBulkhead(run, layer);
    for (const layer of layersOf(method, 'rateLimit')) this.withinRate(run, layer);
    for (const layer of layersOf(method, 'breaker')) this.pastBreaker(run, layer);
    if (!hasKey(call)) return;
    for (const other of this.world.runs) {
      if (other === run || !sameKey(other.call, call)) continue;
      this.require(!other.live, 'key: never two runs at once', name);
      this.require(!other.succeeded || other.wasCut !== false, 'key: no run after a success', name);
      if (method.form === 'promise') this.require(!other.succeeded, 'key: one success', name);
    }
  }

  /** The call that began a run, and those that may be waiting for it too. */
  private callersOf({ call }: RunRecord) {
    return [
      call,
      ...this.world.calls.filter((it) => it.joined && it.id > call.id && sameKey(it, call)),
    ];
  }

  /** Only a nested call may have a reason to run by itself. */
  private sharesWhatItCan({ call, name }: RunRecord) {
    this.require(!call.joined, 'share: a call that joined starts no run', name);
    const earlier = this.world.calls.filter(
      (it) => it.id < call.id && sameKey(it, call) && !it.parent,
    );
    const isUnderWay = (it: CallRecord) =>
      isWaiting(it) &&
      !it.signal?.aborted &&
      it.fallbacks === 0 &&
      it.runs.length > 0 &&
      it.runs.every((run) => run.live && this.now < run.deadline);
    this.require(!earlier.some(isUnderWay), 'share: one run for each key', name);
  }

  /** The runs behind the same state as `run`, each with the layer that leads to that state. */
  private peers(run: RunRecord, { kind, state }: Stateful) {
    const isComposed = ({ call }: RunRecord) => call.method.form === 'compose';
    return this.world.runs.flatMap((other) => {
      const layer = layersOf(other.call.method, kind).findLast((one) => one.state === state);
      return layer && isComposed(other) === isComposed(run) ? [{ other, layer }] : [];
    });
  }

  private withinBulkhead(run: RunRecord, bulkhead: Stateful) {
    const { limit, partitioned, reclaimAfter } = this.world.scenario.bulkheads[bulkhead.state];
    const partition = ({ call }: RunRecord) =>
      partitioned && call.method.form !== 'compose' ? partitionOf(call.plan.key) : 0;
    const live = this.peers(run, bulkhead).filter(
      ({ other }) => other.live && partition(other) === partition(run),
    );
    // Where the attempts are made inside the bulkhead, they share one slot.
    const repeats = ({ other, layer }) => mostRuns(inside(other.call.method, layer)) > 1;
    const working = live
      .filter(({ other }) => this.now < other.call.calledAt + reclaimAfter)
      .filter(({ other }) => !live.some((nested) => isBelow(nested.other, other)))
      .map((peer) => (repeats(peer) ? peer.other.call : peer.other));
    const unlent = [...new Set(working)].filter(
      (unit) =>
        !('runs' in unit && unit.runs.some((one) => live.some(({ other }) => isBelow(other, one)))),
    );
    this.require(unlent.length <= limit, 'limit: concurrent work', run.name);
  }

  private withinRate(run: RunRecord, rateLimit: Stateful) {
    const { scenario } = this.world;
    const { limit, interval } = scenario.rateLimits[rateLimit.state];
    const recent = this.peers(run, rateLimit).filter(
      ({ other, layer }) =>
        other.startedAt > this.now - interval && startsAtOnce(other.call.method, layer, scenario),
    );
    this.require(recent.length <= limit, 'limit: rate', run.name);
  }

  private withinBudget({ call: { method }, name }: RunRecord) {
    const repeating = [...layersOf(method, 'retry'), ...layersOf(method, 'hedge')];
    if (!repeating.every((layer) => layer.tightBudget) || repeating.length !== 1) return;
    const extra = this.world.runs.filter(
      (run) => run.call.method === method && run !== run.call.runs[0],
    );
    const recent = extra.filter((run) => run.call.calledAt > this.now - 9000);
    this.require(recent.length <= TIGHT_BUDGET, 'limit: budget', name);
  }

  private pastBreaker(run: RunRecord, layer: Stateful) {
    const { scenario, subject } = this.world;
    const { method, parent } = run.call;
    if (method.form === 'compose' || !startsAtOnce(method, layer, scenario)) return;
    const { state } = subject.breaker(layer.state);
    this.require(state !== 'open', 'limit: no run starts behind an open breaker', run.name);
    // A nested call may be part of its caller's probe.
    if (state !== 'half-open' || parent) return;
    const { halfOpenMaxCalls, openDuration } = scenario.breakers[layer.state];
    this.probes[layer.state].push(run);
    const out = this.probes[layer.state].filter(
      ({ live, call, startedAt, deadline }) =>
        live &&
        isWaiting(call) &&
        !call.signal?.aborted &&
        this.now < Math.min(deadline, startedAt + openDuration),
    );
    this.require(out.length <= halfOpenMaxCalls, 'limit: probes', run.name);
  }

  /** Whether a run that is still going has been given up on. */
  private isCut(run: RunRecord): boolean {
    const { call, deadline } = run;
    const isFlowing = run.values.length > 0 && !hasKey(call);
    return (
      this.callersOf(run).every(({ outcome }) => outcome) || (this.now >= deadline && !isFlowing)
    );
  }

  private mayBePending(call: CallRecord) {
    const { method, parent, calledAt } = call;
    const name = `call ${call.id}`;
    const dueAt = calledAt + longestMs(method.layers, this.world.scenario);
    this.require(!isWaiting(call) || this.now < dueAt, 'deadline: its own', name);
    this.require(!call.signal?.aborted, 'cancel: an abort ends the call at once', name);
    this.require(!(parent?.live && this.isCut(parent)), "deadline: its caller's", name);
    this.require(!parent?.signal?.aborted, 'cancel: a call ends with its caller', name);
  }

  private mayBeLive(run: RunRecord) {
    const { call, signal, name } = run;
    if (this.isCut(run)) {
      this.require(call.method.form !== 'observable', 'leak: subscription', name);
      this.require(!signal || signal.aborted, 'cancel: a run that is cut is told', name);
    } else if (signal?.aborted === false && run.deadline < Infinity && run.values.length === 0) {
      const isHeld = this.world.clock.libraryTimers.some((timer) => timer.hasRef());
      this.require(isHeld, 'deadline: a pending call holds the process open', name);
    }
  }

  private endedProperly(call: CallRecord) {
    const { outcome, values, method } = call;
    const name = `call ${call.id}`;
    this.require(outcome, 'once: every call settles', name);
    if (method.form !== 'compose') this.require(call.fallbacks <= 1, 'once: one fallback', name);

    const sources = this.world.runs.filter((run) =>
      hasKey(call) || call.joined ? sameKey(run.call, call) : run.call === call,
    );
    const isWhole = outcome?.is === 'success' && !(call.unsubscribe && call.plan.takesOne);
    const source = sources.find(
      (run) =>
        isDeepStrictEqual(values, isWhole ? run.values : run.values.slice(0, values.length)) &&
        (run.succeeded || !isWhole),
    );
    const isFallbacks = call.fallbacks > 0 && isDeepStrictEqual(values, [FALLBACK_VALUE]);
    const isEmpty = values.length === 0 && !isWhole;
    this.require(source || isFallbacks || isEmpty, "once: the answer is one run's", name);
    if (isWhole && values.length > 0 && source?.call === call && source.wasCut === false) {
      this.require(!source.signal?.aborted, 'cancel: no abort on success', name);
    }
    if (outcome?.is === 'error') this.failedProperly(call, outcome.error, outcome.at);
  }

  private failedProperly(call: CallRecord, error, at: number) {
    const name = `call ${call.id}: ${String(error)}`;
    const isReplay = hasKey(call) && error.message === 'permanent';
    const isCallers = call.parent && error.name === 'AbortError';
    const isCopy = call.joined && [...this.world.errors].some((it) => String(it) === String(error));
    const isKnown = this.world.errors.has(error) || isCopy || error instanceof ResilienceError;
    this.require(isKnown || isReplay || isCallers, 'once: the error is a known one', name);
    if (error.code !== 'TIMEOUT') return;
    let outermost = call;
    while (outermost.parent && !isShared(outermost)) outermost = outermost.parent.call;
    // Shared work may have begun before this call, and ends with the deadline of its last waiter.
    if (isShared(outermost) && (outermost !== call || call.joined)) return;
    while (outermost.parent) outermost = outermost.parent.call;
    this.require(at >= outermost.calledAt + error.timeoutMs, 'deadline: never early', name);
  }

  /** Sends a probe whose outcome is not counted, so that asking changes nothing. */
  private async probeIsFree(state: number) {
    const { calls, subject } = this.world;
    const usesIt = ({ method }: CallRecord) =>
      method.form !== 'compose' && layersOf(method, 'breaker')[0]?.state === state;
    if (subject.breaker(state).state !== 'half-open') return;
    if (calls.some((call) => isWaiting(call) && usesIt(call))) return;
    const cancelled = abortError('never mind');
    const error = await subject
      .throughBreaker(state, () => Promise.reject(cancelled))
      .catch((thrown) => thrown);
    this.require(error === cancelled, 'leak: probe', `breaker ${state}`);
  }

  private async standaloneSlotsAreFree(state: number) {
    const policy = this.world.subject.standalone.get(`bulkhead ${state}`);
    const { limit, adapts } = this.world.scenario.bulkheads[state];
    if (!policy || adapts) return;
    const done = deferred();
    let admitted = 0;
    for (let slot = 0; slot < limit; slot++) {
      const held = compose(policy).execute(() => (admitted++, done.promise));
      held.catch(() => undefined);
    }
    await this.world.clock.advance(0, () => undefined);
    this.require(admitted === limit, 'leak: slot', `standalone bulkhead ${state}`);
    done.resolve();
  }
}
