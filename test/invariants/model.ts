// What the documentation promises of a stack, worked out from its settings alone.
import type { Layer, Method, Scenario } from './scenario.js';

export const MAX_BACKOFF_MS = 100;
/** What `tightBudget` allows in ten seconds. */
export const TIGHT_BUDGET = 2;

export function layersOf<Kind extends Layer['kind']>({ layers }: Method, kind: Kind) {
  return layers.filter((layer): layer is Extract<Layer, { kind: Kind }> => layer.kind === kind);
}

export const inside = ({ layers }: Method, layer: Layer) => layers.slice(layers.indexOf(layer) + 1);

export function mostRuns(layers: Layer[]) {
  return layers.reduce((runs, layer) => {
    if (layer.kind === 'retry') return runs * layer.attempts;
    return layer.kind === 'hedge' ? runs * (1 + layer.maxHedges) : runs;
  }, 1);
}

/** The longest that a call can take to answer, if the method itself takes `methodMs`. */
export function longestMs(layers: Layer[], scenario: Scenario, methodMs = Infinity) {
  return layers.reduceRight((innerMs, layer) => {
    switch (layer.kind) {
      case 'timeout':
        return Math.min(layer.ms, innerMs);
      case 'fallback':
        return innerMs + layer.takesMs;
      case 'retry':
        return layer.attempts * innerMs + (layer.attempts - 1) * MAX_BACKOFF_MS;
      case 'hedge':
        return innerMs + layer.maxHedges * layer.delay;
      case 'rateLimit':
        return innerMs + scenario.rateLimits[layer.state].maxWait;
      case 'bulkhead':
        return innerMs + (scenario.bulkheads[layer.state].queueTimeout ?? Infinity);
      case 'idempotent':
        return innerMs + layer.wait + 4 * scenario.storeLatencyMs;
      // A call that holds what the shared run needs leaves it, and runs by itself.
      case 'coalesce':
        return 2 * innerMs;
      case 'custom':
        return innerMs + layer.pauseMs;
      case 'breaker':
        return innerMs;
    }
  }, methodMs);
}

/** Whether the method starts in the instant in which `layer` lets it through. */
export function startsAtOnce(method: Method, layer: Layer, scenario: Scenario) {
  // Under a key, a retry waits for the attempt before it to end.
  if (layersOf(method, 'idempotent').length > 0) return false;
  const before = inside(method, layer).filter(({ kind }) => !/timeout|fallback/.test(kind));
  return before.every(({ kind }) => kind !== 'custom') && longestMs(before, scenario, 0) === 0;
}

/** When a run must have been cut, at the latest. */
export function runDeadline({ layers }: Method, calledAt: number, startedAt: number) {
  let deadline = Infinity;
  let from = calledAt;
  for (const layer of layers) {
    if (layer.kind === 'timeout') deadline = Math.min(deadline, from + layer.ms);
    else if (layer.kind === 'coalesce') [deadline, from] = [Infinity, startedAt];
    else if (layer.kind !== 'fallback' && layer.kind !== 'breaker') from = startedAt;
  }
  return deadline;
}
