import { hostname } from 'node:os';
import { kindOf } from '../pipeline/definitions.js';
import type { Pipeline } from '../pipeline/pipeline.js';
import { EVERYTHING } from '../pipeline/overrides.js';
import { methodSnapshot } from '../pipeline/snapshot.js';
import { bulkhead } from '../policies/bulkhead/definition.js';
import { circuitBreaker } from '../policies/circuit-breaker/definition.js';
import { causeOf, latenciesOf, overridesOf } from './causes.js';
import { breakerView, bulkheadView, summaryView } from './policy-views.js';
import { INTERVAL_MS, type Recorder } from './recorder.js';
import { RECENT_MS } from './tally.js';
import { latencyView, misfits } from './timeout-advice.js';
import type { DependencyView, Health, MethodView, Overview, Traffic } from './view.js';

const FAILING_SHARE = 0.5;
const DEGRADED_SHARE = 0.01;
const RETRIED_SHARE = 0.1;
const WORST_FIRST: readonly Health[] = ['failing', 'degraded', 'healthy', 'idle'];
const byName = new Intl.Collator('en', { numeric: true });

function nameOf(pipeline: Pipeline, kind: string): string | undefined {
  return pipeline.description.findLast((link) => link.kind === kind)?.name;
}

/** Methods call one dependency if they share a breaker; or, having none, a preset or bulkhead. */
function dependencyOf(pipeline: Pipeline): string {
  const { own, inherited } = pipeline.request;
  const applied = own.preset ?? inherited?.preset;
  return (
    nameOf(pipeline, 'circuitBreaker') ??
    applied?.name ??
    applied?.preset ??
    nameOf(pipeline, 'bulkhead') ??
    pipeline.label
  );
}

function groupByDependency({ runtime }: Recorder): [string, Pipeline[]][] {
  const groups = new Map<string, Pipeline[]>();
  for (const pipeline of runtime.pipelines) {
    const name = dependencyOf(pipeline);
    groups.set(name, [...(groups.get(name) ?? []), pipeline]);
  }
  // A preset has a pipeline of its own, which is noise beside its methods unless it is called.
  const isUnusedPreset = ({ label, stats }: Pipeline): boolean =>
    runtime.configuration.presets.has(label) && !Object.values(stats.calls).some(Boolean);
  return [...groups].map(([name, all]) => {
    const used = all.filter((pipeline) => !isUnusedPreset(pipeline));
    return [name, used.length > 0 ? used : all];
  });
}

function trafficHealth({ recent, recentRetries }: Traffic): Health {
  const { ok, cancelled, degraded, rejected, failed } = recent;
  const calls = ok + cancelled + degraded + rejected + failed;
  if (calls === 0) return recentRetries > 0 ? 'degraded' : 'idle';
  const errorShare = (rejected + failed) / calls;
  if (errorShare >= FAILING_SHARE) return 'failing';
  const isMasked = degraded > 0 || recentRetries / calls >= RETRIED_SHARE;
  return isMasked || errorShare >= DEGRADED_SHARE ? 'degraded' : 'healthy';
}

function methodView(pipeline: Pipeline, recorder: Recorder): MethodView {
  const snapshot = methodSnapshot(pipeline);
  const traffic = recorder.traffic(pipeline);
  const { definitions } = recorder.runtime.configuration;
  const latencies = latenciesOf(recorder.logOf(pipeline.label));
  return {
    name: snapshot.method,
    pipeline: snapshot.pipeline,
    traffic,
    latency:
      latencies && latencyView(snapshot.pipeline, latencies, !isTrouble(trafficHealth(traffic))),
    isDegraded: recorder.isDegraded(pipeline.label),
    overrides: overridesOf(pipeline, recorder),
    fallbacks: recorder.recentFallbacks(snapshot.method),
    misfits: misfits(snapshot.pipeline, definitions),
  };
}

function isTrouble(health: Health): boolean {
  return health === 'failing' || health === 'degraded';
}

function healthOf({
  breaker,
  bulkheads,
  others,
  methods,
}: Omit<DependencyView, 'health' | 'cause' | 'timeline'>): Health {
  const signs = methods.map(({ traffic }) => trafficHealth(traffic));
  // Half-open too: nothing has shown yet that it is back.
  if (breaker && !breaker.partitioned && breaker.troubled > 0) signs.push('failing');
  if ([breaker, ...bulkheads, ...others].some((policy) => policy?.troubled)) signs.push('degraded');
  return WORST_FIRST.find((health) => signs.includes(health)) ?? 'idle';
}

/** Healthy and idle rank alike, so that rows stay put while traffic comes and goes. */
function rank({ health, methods }: DependencyView): number {
  if (isTrouble(health)) return WORST_FIRST.indexOf(health);
  return WORST_FIRST.length + (methods.some((method) => method.misfits.length > 0) ? 0 : 1);
}

/** Everything that the page shows. `filter` picks which partitions are among the few sent. */
export function overview(recorder: Recorder, actions: boolean, filter: string): Overview {
  const { states, configuration } = recorder.runtime;
  const wanted = filter.trim().toLowerCase();
  const breakers = states.of(circuitBreaker).map((it) => breakerView(it, wanted, recorder));
  const bulkheads = states.of(bulkhead).map((it) => bulkheadView(it, wanted));
  const others = recorder.runtime
    .inspect()
    .filter(({ inspection }) => 'summarise' in inspection)
    .flatMap(({ definition, inspection, all }) =>
      all.map((it) => ({
        ...summaryView(it, inspection, wanted),
        kind: kindOf(definition),
        label: definition.caption?.label ?? definition.decorator,
      })),
    )
    .filter(({ partitioned, states }) => partitioned || states[0]?.text);

  const dependencies = groupByDependency(recorder).map(([name, pipelines]): DependencyView => {
    const usedAs = (kind: string): ((policy: { name: string }) => boolean) => {
      const links = pipelines.flatMap(({ description }) => description);
      return (policy) => links.some((link) => link.kind === kind && link.name === policy.name);
    };
    const parts = {
      name,
      breaker: breakers.find(usedAs('circuitBreaker')),
      bulkheads: bulkheads.filter(usedAs('bulkhead')),
      others: others.filter((it) => usedAs(it.kind)(it)),
      methods: pipelines.map((pipeline) => methodView(pipeline, recorder)),
    };
    const { breaker } = parts;
    const circuit = breaker?.partitioned || breaker?.observed ? undefined : breaker?.states[0];
    return {
      ...parts,
      health: healthOf(parts),
      cause: causeOf(
        pipelines.map(({ label }) => recorder.logOf(label)),
        circuit?.openForMs,
      ),
      timeline: recorder.timeline.of([EVERYTHING, ...pipelines.flatMap(({ names }) => names)]),
    };
  });

  return {
    instance: `${hostname()}, process ${process.pid}`,
    actions,
    captions: Object.fromEntries(configuration.definitions.map((it) => [kindOf(it), it.caption])),
    intervalMs: INTERVAL_MS,
    intervals: recorder.intervals,
    recentMs: recorder.recentMs,
    windowMs: RECENT_MS,
    hasFleet: configuration.distributedState !== undefined,
    isOverloaded: recorder.runtime.services.impairments.has('overload'),
    dependencies: dependencies.sort((a, b) => rank(a) - rank(b) || byName.compare(a.name, b.name)),
  };
}
