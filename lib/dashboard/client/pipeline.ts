import type { LinkView } from '../view.js';
import { html } from './dom.js';
import { amount, duration } from './format.js';

type Settings = LinkView['settings'];

function isRecord(value: unknown): value is Settings {
  return typeof value === 'object' && value !== null;
}

/** A fixed value, or whatever can be said of one that is learnt. */
function show(value: unknown, format: (value: number) => string): string {
  if (typeof value === 'number') return format(value);
  if (!isRecord(value)) return typeof value === 'string' ? value : '';
  const { min, max, percentile } = value;
  if (typeof max === 'number') return `${show(min ?? 0, format)} to ${format(max)}`;
  return typeof percentile === 'number' ? `p${percentile}` : '';
}

const LABELS: Partial<Record<string, (settings: Settings, name: string) => [string, string]>> = {
  degrade: ({ label }) => ['Degrade', label === 'fallback' ? '' : show(label, amount)],
  fallback: ({ label }) => ['Fallback', label === 'fallback' ? '' : show(label, amount)],
  totalTimeout: ({ limit }) => ['Total', show(limit, duration)],
  retry: ({ attempts }) => ['Retry', `×${show(attempts, amount)}`],
  hedge: ({ delay }) => ['Hedge', show(delay, duration)],
  circuitBreaker: ({ failureRateThreshold }) => [
    'Breaker',
    `${show(failureRateThreshold, amount)}%`,
  ],
  outboundRateLimit: ({ limit, interval }) => [
    'Rate limit',
    `${show(limit, amount)} per ${show(interval, duration)}`,
  ],
  bulkhead: ({ maxConcurrent }) => ['Bulkhead', show(maxConcurrent, amount)],
  attemptTimeout: ({ limit }) => ['Timeout', show(limit, duration)],
  custom: (_settings, name) => [name || 'Custom', ''],
};

function words(kind: string): string {
  const spaced = kind.replace(/[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

function settingLines(settings: Settings, prefix = ''): string[] {
  return Object.entries(settings).flatMap(([name, value]) =>
    isRecord(value)
      ? settingLines(value, `${prefix}${name}.`)
      : [`${prefix}${name}: ${String(value)}`],
  );
}

export function pipeline(links: readonly LinkView[]): Element {
  return html(
    'ol',
    { class: 'pipeline', 'aria-label': 'Pipeline, outermost first' },
    links.map(({ kind, name, settings }) => {
      const [label, value] = LABELS[kind]?.(settings, name) ?? [words(kind), ''];
      const title = [name, ...settingLines(settings)].join('\n');
      return html('li', { title }, html('span', {}, label, value && [' ', html('b', {}, value)]));
    }),
  );
}
