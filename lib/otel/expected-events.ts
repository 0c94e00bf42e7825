import type { PolicyEvent } from '../core/contract.js';
import type { LinkDescription, Pipeline } from '../pipeline/pipeline.js';

type Expected = Readonly<Record<string, unknown>>;

const timeout = (kind: string) => (): Expected[] => [{ type: 'timeout', kind }];
const types =
  (...names: string[]) =>
  (): Expected[] =>
    names.map((type) => ({ type }));
const fallback = ({ settings: { label } }: LinkDescription): Expected[] =>
  ['fallback', 'fallback-failed'].map((type) => ({ type, label }));

const BY_KIND: Partial<Record<string, (link: LinkDescription) => Expected[]>> = {
  attemptTimeout: timeout('attempt'),
  totalTimeout: timeout('total'),
  idleTimeout: timeout('idle'),
  retry: () => [
    ...types('retry', 'retry-succeeded', 'retry-exhausted')(),
    { type: 'retry-withheld', reason: 'budget' },
  ],
  hedge: types('hedge'),
  circuitBreaker: () => [
    { type: 'circuit-rejected' },
    ...['failures', 'slow-calls', 'probe-failed', 'manual'].map((reason) => ({
      type: 'circuit-open',
      reason,
      method: undefined,
    })),
  ],
  bulkhead: types('bulkhead-rejected'),
  outboundRateLimit: types('rate-limited'),
  idempotent: types(
    'idempotent-replay',
    'idempotent-recovered',
    'idempotent-unknown',
    'idempotency-store-failed',
  ),
  fallback,
  degrade: fallback,
};

/** The events that an alert may wait for. Prometheus sees no rise in a series that starts at 1. */
export function expectedEvents({ label: method, description }: Pipeline): PolicyEvent[] {
  return description.flatMap((link) => {
    const about = { policy: link.name, method, observed: link.settings.observe === true };
    return (BY_KIND[link.kind]?.(link) ?? []).map((event) => ({ type: '', ...about, ...event }));
  });
}
