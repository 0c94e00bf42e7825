import type { BatchObservableCallback, Meter } from '@opentelemetry/api';
import type { Slots } from '../bulkhead/slots.js';
import type { Runtime } from '../pipeline/runtime.js';
import { eventLabels } from './event-attributes.js';

type Stop = () => void;

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];
const CIRCUIT_STATES = ['closed', 'open', 'half-open'];
const BULKHEAD_GAUGES = {
  active: 'Slots in use',
  queued: 'Calls that wait for a slot',
  limit: 'Slots in all',
  saturated: 'Bulkheads, or partitions, that would turn a call away',
} satisfies Partial<Record<keyof Slots, string>>;

/** Synchronous instruments, whose last values still reach an exporter that flushes after shutdown. */
function countActivity(meter: Meter, { host }: Runtime): Stop[] {
  const calls = meter.createCounter('resilience.calls', {
    description: 'Finished calls, by how they ended for the caller',
  });
  const duration = meter.createHistogram('resilience.call.duration', {
    description: 'How long callers waited, retries and queues included',
    unit: 's',
    advice: { explicitBucketBoundaries: SECONDS },
  });
  const events = meter.createCounter('resilience.events', {
    description: 'What policies did: retries, timeouts, rejections, fallbacks, replays',
  });
  return [
    host.finishedCalls.add(({ method, outcome, durationMs }) => {
      const labels = { method, outcome };
      calls.add(1, labels);
      duration.record(durationMs / 1000, labels);
    }),
    host.events.add((event) => {
      events.add(1, eventLabels(event));
    }),
  ];
}

/** Partitions are added up, never labelled: their number is up to the application's clients. */
function observeState(meter: Meter, { states, host }: Runtime): Stop {
  const breakers = meter.createObservableGauge('resilience.circuit_breaker.state', {
    description: 'Breakers, or partitions, in each state',
  });
  const impairments = meter.createObservableGauge('resilience.impairments', {
    description: 'Things that the library is doing without, such as its distributed state',
  });
  const bulkheads = Object.entries(BULKHEAD_GAUGES).map(([field, description]) => ({
    field: field as keyof typeof BULKHEAD_GAUGES,
    gauge: meter.createObservableGauge(`resilience.bulkhead.${field}`, { description }),
  }));
  // The SDK may repeat a gauge's last value, so a policy that an update removed is reported as zero.
  const known = { circuitBreaker: new Set<string>(), bulkhead: new Set<string>() };
  const byPolicy = <T>(
    names: Set<string>,
    found: { identity: { policy: string }; all(): T[] }[],
  ): Map<string, T[]> => {
    for (const { identity } of found) names.add(identity.policy);
    return new Map([
      ...[...names].map((policy): [string, T[]] => [policy, []]),
      ...found.map((partitions): [string, T[]] => [partitions.identity.policy, partitions.all()]),
    ]);
  };

  const observe: BatchObservableCallback = (result) => {
    result.observe(impairments, host.impairments.size);
    for (const [policy, all] of byPolicy(known.circuitBreaker, states.of('circuitBreaker'))) {
      const current = all.map(({ state }) => state);
      for (const state of CIRCUIT_STATES) {
        result.observe(breakers, current.filter((it) => it === state).length, { policy, state });
      }
    }
    for (const [policy, all] of byPolicy(known.bulkhead, states.of('bulkhead'))) {
      for (const { field, gauge } of bulkheads) {
        const total = all.reduce((sum, slots) => sum + Number(slots[field]), 0);
        result.observe(gauge, total, { policy });
      }
    }
  };
  const gauges = [breakers, impairments, ...bulkheads.map(({ gauge }) => gauge)];
  meter.addBatchObservableCallback(observe, gauges);
  return () => {
    meter.removeBatchObservableCallback(observe, gauges);
  };
}

/** Reports to `meter` until the returned function is called. */
export function recordMetrics(meter: Meter, runtime: Runtime): Stop {
  const stops = [...countActivity(meter, runtime), observeState(meter, runtime)];
  return () => {
    for (const stop of stops) stop();
  };
}
