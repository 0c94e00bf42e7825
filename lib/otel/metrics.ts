import type { BatchObservableCallback, Histogram, Meter } from '@opentelemetry/api';
import type { Runtime } from '../pipeline/runtime.js';
import { eventLabels } from './event-attributes.js';
import { expectedEvents } from './expected-events.js';

type Stop = () => void;

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];

/** Synchronous instruments, whose last values still reach an exporter that flushes after shutdown. */
function countActivity(meter: Meter, runtime: Runtime): Stop[] {
  const { services } = runtime;
  const seconds = (name: string, description: string): Histogram =>
    meter.createHistogram(name, {
      description,
      unit: 's',
      advice: { explicitBucketBoundaries: SECONDS },
    });
  const calls = meter.createCounter('resilience.calls', {
    description: 'Finished calls, by how they ended for the caller',
  });
  const duration = seconds(
    'resilience.call.duration',
    'How long callers waited, retries and queues included',
  );
  const attempts = seconds('resilience.attempt.duration', 'How long single attempts ran');
  const waits = seconds('resilience.queue.duration', 'How long calls waited for a slot or a turn');
  const events = meter.createCounter('resilience.events', {
    description: 'What policies did: retries, timeouts, rejections, fallbacks, replays',
  });
  const startAtZero = (): void => {
    for (const pipeline of runtime.pipelines) {
      for (const outcome of Object.keys(pipeline.stats.calls))
        calls.add(0, { method: pipeline.label, outcome });
      for (const event of expectedEvents(pipeline)) events.add(0, eventLabels(event));
    }
  };
  startAtZero();
  return [
    runtime.rebuilt.add(startAtZero),
    services.finishedAttempts.add(({ method, durationMs }) => {
      attempts.record(durationMs / 1000, { method });
    }),
    services.finishedWaits.add(({ method, durationMs }) => {
      waits.record(durationMs / 1000, { method });
    }),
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
  const refused = meter.createObservableCounter('resilience.overload.refused', {
    description: 'Requests that were refused because the event loop could not keep up',
  });
  const kinds = runtime.inspect().map(({ definition, inspection }) => ({
    definition,
    inspection,
    // The SDK may repeat a gauge's last value, so a policy that an update removed is reported as zero.
    known: new Map<string, { policy: string; observed?: string }>(),
    fields: Object.entries(inspection.gauges).map(([field, { description, values }]) => {
      const gauge = meter.createObservableGauge(`resilience.${inspection.metric}.${field}`, {
        description,
      });
      return { field, values, gauge };
    }),
  }));

  const observe: BatchObservableCallback = (result) => {
    result.observe(impairments, runtime.services.impairments.size);
    result.observe(refused, runtime.services.refusedRequests);
    for (const { definition, inspection, known, fields } of kinds) {
      const current = new Map(
        runtime.states.of(definition).map((states) => {
          const { policy, observed } = states.identity;
          const labels = observed ? { policy, observed: 'true' } : { policy };
          known.set(JSON.stringify(labels), labels);
          return [JSON.stringify(labels), states];
        }),
      );
      for (const [id, labels] of known) {
        const readings = (current.get(id)?.all() ?? []).map((state) => inspection.read(state));
        for (const { field, values, gauge } of fields) {
          const all = readings.map((it) => it[field]);
          if (!values)
            result.observe(
              gauge,
              all.reduce<number>((sum, it) => sum + Number(it), 0),
              labels,
            );
          for (const value of values ?? []) {
            result.observe(gauge, all.filter((it) => it === value).length, {
              ...labels,
              [field]: value,
            });
          }
        }
      }
    }
  };
  const gauges = [
    impairments,
    refused,
    ...kinds.flatMap(({ fields }) => fields.map(({ gauge }) => gauge)),
  ];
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
