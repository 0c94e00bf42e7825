import type { LinkView, Overview } from '../view.js';
import { html } from './dom.js';
import { amount, duration } from './format.js';

type Settings = LinkView['settings'];

function isRecord(value: unknown): value is Settings {
  return typeof value === 'object' && value !== null;
}

/** A fixed value, or whatever can be said of one that is learnt. */
function show(value: unknown, format: (value: number) => string): string {
  if (typeof value === 'number') return format(value);
  if (value === 'function') return 'by partition';
  // The default label says nothing.
  if (!isRecord(value)) return typeof value === 'string' && value !== 'fallback' ? value : '';
  const { min, max, percentile } = value;
  if (typeof max === 'number') return `${show(min ?? 0, format)} to ${format(max)}`;
  return typeof percentile === 'number' ? `p${percentile}` : '';
}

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

export function pipeline(links: readonly LinkView[], { captions }: Overview): Element {
  return html(
    'ol',
    { class: 'pipeline', 'aria-label': 'Pipeline, outermost first' },
    links.map(({ kind, name, settings }) => {
      const label = captions[kind]?.label ?? ((kind === 'custom' && name) || words(kind));
      const value = captions[kind]?.value?.replace(/\{(\w+)(:ms)?\}/g, (_, option: string, isMs) =>
        show(settings[option], isMs ? duration : amount),
      );
      const summary = html(
        'summary',
        {},
        label,
        value && [' ', html('b', {}, value)],
        settings.observe === true && ' (observing)',
      );
      const lines = [name, ...settingLines(settings)].join('\n');
      return html('li', {}, html('details', {}, summary, html('pre', {}, lines)));
    }),
  );
}
