import { now } from '../core/clock.js';
import { describeChanges } from '../pipeline/live-changes.js';
import { EVERYTHING } from '../pipeline/overrides.js';
import type { Pipeline } from '../pipeline/pipeline.js';
import type { MethodLog } from './method-log.js';
import type { Recorder } from './recorder.js';
import { commonest, RECENT_MS } from './tally.js';
import type { Latencies } from './timeout-advice.js';
import type { CauseView, OverrideView } from './view.js';

export function causeOf(logs: readonly MethodLog[], openForMs = 0): CauseView {
  const time = now();
  const troubled = logs.filter(({ troubledAt }) => time - troubledAt <= RECENT_MS);
  const sinceMs = Math.max(openForMs, ...troubled.map(({ troubledSince }) => time - troubledSince));
  return {
    sinceMs: sinceMs > 0 || troubled.length > 0 ? sinceMs : undefined,
    attempts: logs.reduce((sum, { attempts }) => sum + attempts.at(time), 0),
    errors: commonest(logs.map(({ errors }) => errors.recent(time))),
    routes: commonest(logs.map(({ routes }) => routes.recent(time))),
    observed: commonest(logs.map(({ observed }) => observed.recent(time))),
  };
}

export function latenciesOf(log: MethodLog): Latencies | undefined {
  const time = now();
  const recent = log.recentLatency(time);
  return (
    recent && {
      p50: recent.percentile(50) ?? 0,
      p99: recent.percentile(99) ?? 0,
      usualP99: log.usual.percentile(99) ?? 0,
      samples: log.usual.count,
      hasTimeouts: log.timeouts.at(time) > 0,
    }
  );
}

export function overridesOf({ names }: Pipeline, { runtime }: Recorder): OverrideView[] {
  const atBoot = runtime.configuration.overrides.map(({ target, stages, off = [] }) => ({
    target,
    stages: describeChanges({ ...Object.fromEntries(off.map((key) => [key, false])), ...stages }),
    isLive: false,
  }));
  const live = runtime.changes.list().map(({ target, changes, expiresInMs }) => ({
    target,
    stages: describeChanges(changes),
    isLive: true,
    expiresInMs,
  }));
  return [...atBoot, ...live].filter(
    ({ target }) => target === EVERYTHING || names.includes(target),
  );
}
