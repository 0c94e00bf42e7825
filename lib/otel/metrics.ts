import type { BatchObservableCallback, Meter } from '@opentelemetry/api';
import type { Runtime } from '../pipeline/runtime.js';
import { eventLabels } from './event-attributes.js';

type Stop = () => void;

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];

/** Synchronous instruments, whose last values still reach an exporter that flushes after shutdown. */
function countActivity(meter: Meter, { services }: Runtime): Stop[] {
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
    services.finishedCalls.add(({ method, outcome, durationMs }) => {
      const labels = { method, outcome };
      calls.add(1, labels);
      duration.record(durationMs / 1000, labels);
    }),
    services.events.add((event) => {
      events.add(1, eventLabels(event));
    }),
  ];
}

/** Partitions are added up, never labelled: their number is up to the application's clients. */
function observeState(meter: Meter, runtime: Runtime): Stop {
  const impairments = meter.createObservableGauge('resilience.impairments', {
    description: 'Things that the library is doing without, such as its distributed state',
  });
  const kinds = runtime.inspect().map(({ definition, inspection }) => ({
    definition,
    inspection,
    // The SDK may repeat a gauge's last value, so a policy that an update removed is reported as zero.
    known: new Set<string>(),
    fields: Object.entries(inspection.gauges).map(([field, { description, values }]) => {
      const gauge = meter.createObservableGauge(`resilience.${inspection.metric}.${field}`, {
        description,
      });
      return { field, values, gauge };
    }),
  }));

  const observe: BatchObservableCallback = (result) => {
    result.observe(impairments, runtime.services.impairments.size);
    for (const { definition, inspection, known, fields } of kinds) {
      const current = new Map(runtime.states.of(definition).map((it) => [it.identity.policy, it]));
      for (const policy of current.keys()) known.add(policy);
      for (const policy of known) {
        const readings =
          current
            .get(policy)
            ?.all()
            .map((state) => inspection.read(state)) ?? [];
        for (const { field, values, gauge } of fields) {
          const all = readings.map((it) => it[field]);
          if (!values)
            result.observe(
              gauge,
              all.reduce<number>((sum, it) => sum + Number(it), 0),
              { policy },
            );
          for (const value of values ?? []) {
            result.observe(gauge, all.filter((it) => it === value).length, {
              policy,
              [field]: value,
            });
          }
        }
      }
    }
  };
  const gauges = [impairments, ...kinds.flatMap(({ fields }) => fields.map(({ gauge }) => gauge))];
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
