import { type Attributes, trace } from '@opentelemetry/api';
import type { PolicyEvent } from '../core/contract.js';
import { isObject } from '../util/objects.js';

/** Fields whose values come from the source code, so that there are only so many. */
const LABELS = ['type', 'policy', 'method', 'reason', 'kind', 'label'];

export function eventLabels(event: PolicyEvent): Attributes {
  const labels: Attributes = {};
  for (const key of LABELS) {
    const value: unknown = Reflect.get(event, key);
    if (typeof value === 'string') labels[key] = value;
  }
  return event.observed ? { ...labels, observed: 'true' } : labels;
}

function errorType(error: unknown): string {
  if (!isObject(error)) return typeof error;
  return [error.code, error.name].find((text) => typeof text === 'string') ?? 'Error';
}

/** Adds the event's labels and numbers. Partitions and error messages may be personal data. */
export function addSpanEvent(event: PolicyEvent): void {
  const span = trace.getActiveSpan();
  if (!span?.isRecording()) return;
  const attributes: Attributes = 'error' in event ? { 'error.type': errorType(event.error) } : {};
  for (const [key, value] of Object.entries<unknown>({ ...event })) {
    if (key === 'type' || key === 'error') continue;
    if (typeof value === 'number' || (typeof value === 'string' && LABELS.includes(key))) {
      attributes[`resilience.${key.replace(/[A-Z]/g, '_$&').toLowerCase()}`] = value;
    }
  }
  if (event.observed) attributes['resilience.observed'] = true;
  span.addEvent(`resilience.${event.type}`, attributes);
}
