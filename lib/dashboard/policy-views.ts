import type { Inspection } from '../contract/definition.js';
import { now } from '../core/clock.js';
import type { AnyStates } from '../pipeline/shared-states.js';
import type { Slots } from '../policies/bulkhead/slots.js';
import type { Breaker } from '../policies/circuit-breaker/breaker.js';
import type { Identity } from '../support/partitions.js';
import type { Recorder } from './recorder.js';
import type { CircuitView, PolicyView, SlotsView, SummaryView } from './view.js';

const MAX_PARTITIONS_SENT = 10;
/** The stress from which a state counts as troubled. */
const TROUBLED = 1;

interface Named<State> {
  readonly identity: Identity;
  readonly single: State | undefined;
  all(): State[];
}

const order = (a: string, b: string): number => (a < b ? -1 : Number(a > b));

/** Keeps the worst few partitions; of those that match the filter, if any does. */
function policyView<State extends { identity: Identity }, View>(
  policy: Named<State>,
  filter: string,
  stressOf: (state: State) => number,
  viewOf: (state: State) => View,
): PolicyView<View> {
  const all = policy.all().map((state) => {
    const key = state.identity.partition?.toLowerCase() ?? '';
    return { state, key, stress: stressOf(state), exact: Number(filter !== '' && key === filter) };
  });
  const { observed } = policy.identity;
  const matching = all.filter(({ key }) => key.includes(filter));
  return {
    name: policy.identity.policy,
    partitioned: !policy.single,
    total: all.length,
    ...(observed && { observed }),
    troubled: observed ? 0 : all.filter(({ stress }) => stress >= TROUBLED).length,
    states: (matching.length > 0 ? matching : all)
      .sort((a, b) => b.exact - a.exact || b.stress - a.stress || order(a.key, b.key))
      .slice(0, MAX_PARTITIONS_SENT)
      .map(({ state }) => viewOf(state)),
  };
}

function circuitView(breaker: Breaker, recorder: Recorder): CircuitView {
  const { state, identity } = breaker;
  const opening = state === 'closed' ? undefined : recorder.opening(identity);
  const willProbe = state === 'open' && opening && opening.reason !== 'manual';
  return {
    partition: identity.partition,
    state,
    reason: opening?.reason,
    lastFailure: opening?.lastFailure,
    openForMs: opening && now() - opening.at,
    probeInMs: willProbe ? breaker.retryAfterMs(now()) : undefined,
  };
}

export function breakerView(
  breakers: Named<Breaker>,
  filter: string,
  recorder: Recorder,
): PolicyView<CircuitView> {
  const stress = { closed: 0, 'half-open': TROUBLED, open: TROUBLED + 1 };
  return policyView(
    breakers,
    filter,
    ({ state }) => stress[state],
    (breaker) => circuitView(breaker, recorder),
  );
}

export function bulkheadView(bulkheads: Named<Slots>, filter: string): PolicyView<SlotsView> {
  return policyView(
    bulkheads,
    filter,
    ({ active, queued, saturated }) => (saturated ? TROUBLED : 1 - 1 / (1 + active + queued)),
    ({ identity: { partition }, active, queued, limit, saturated, adaptive }) => ({
      partition,
      active,
      queued,
      limit,
      saturated,
      baselineMs: adaptive?.baselineMs,
    }),
  );
}

export function summaryView(
  states: AnyStates,
  inspection: Inspection<unknown>,
  filter: string,
): PolicyView<SummaryView> {
  const viewOf = (state: { identity: Identity }): SummaryView => ({
    partition: state.identity.partition,
    text: '',
    load: 0,
    ...inspection.summarise?.(state),
  });
  // A full load is no trouble by itself.
  const stressOf = (state: { identity: Identity }): number =>
    inspection.trouble?.status(state) ? TROUBLED : Math.min(1, viewOf(state).load) / 2;
  return policyView(states, filter, stressOf, viewOf);
}
