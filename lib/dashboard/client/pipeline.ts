import type { Chip } from '../view.js';
import { html } from './dom.js';
import { amount, duration } from './format.js';

type Settings = Chip['settings'];

function isRecord(value: unknown): value is Settings {
  return typeof value === 'object' && value !== null;
}

function settingLines(settings: Settings, prefix = ''): string[] {
  return Object.entries(settings).flatMap(([name, value]) =>
    isRecord(value)
      ? settingLines(value, `${prefix}${name}.`)
      : [`${prefix}${name}: ${String(value)}`],
  );
}

export function pipeline(links: readonly Chip[]): Element {
  return html(
    'ol',
    { class: 'pipeline', 'aria-label': 'Pipeline, outermost first' },
    links.map(({ name, settings, label, value: parts = [] }) => {
      const value = parts
        .map((it) =>
          typeof it === 'string' ? it : typeof it === 'number' ? amount(it) : duration(it.ms),
        )
        .join('');
      const title = [name, ...settingLines(settings)].join('\n');
      return html('li', { title }, html('span', {}, label, value && [' ', html('b', {}, value)]));
    }),
  );
}
