import type { CircuitView, DependencyView, PolicyView, SlotsView } from '../view.js';
import { type Child, html, svg } from './dom.js';
import { amount, measured, plural, roughly } from './format.js';

const REASONS: Partial<Record<string, string>> = {
  failures: 'too many failures',
  'slow-calls': 'too many slow calls',
  'probe-failed': 'a probe failed',
  manual: 'tripped by hand, until reset',
};

export function badge(tone: 'good' | 'warn' | 'bad' | 'plain', text: string): Element {
  return html('span', { class: `badge ${tone}` }, text);
}

export function circuitBadge({ state }: CircuitView, prefix = ''): Element {
  const tones = { closed: 'good', 'half-open': 'warn', open: 'bad' } as const;
  return badge(tones[state], prefix + state);
}

function story({ state, reason, lastFailure, openForMs, probeInMs }: CircuitView): string {
  return [
    openForMs !== undefined && `for ${roughly(openForMs)}`,
    lastFailure,
    state === 'half-open' ? 'the next calls are probes' : reason && (REASONS[reason] ?? reason),
    probeInMs !== undefined && `probe in ${roughly(probeInMs)}`,
  ]
    .filter(Boolean)
    .join(' · ');
}

function actionButtons(breaker: string, { partition, state, reason }: CircuitView): Element {
  const button = (action: string, label: string, pointless: boolean): Element =>
    html(
      'button',
      {
        'data-action': action,
        'data-breaker': breaker,
        'data-partition': partition,
        'aria-label': [label, breaker, partition].join(' ').trim(),
        // A button that became `disabled` would lose the focus.
        'aria-disabled': String(pointless),
      },
      label,
    );
  return html(
    'span',
    { class: 'buttons' },
    button('trip', 'Trip', reason === 'manual'),
    button('reset', 'Reset', state === 'closed'),
  );
}

function panel<State extends { partition?: string }>(
  kind: string,
  { name, partitioned, observed, total, states }: PolicyView<State>,
  cells: (state: State) => Child,
): Element {
  const shown = states.length < total ? `${states.length} of ` : '';
  const hint = shown && ', worst first. Filter to find another.';
  const row = (state: State): Element =>
    html(
      'li',
      { 'data-key': state.partition ?? '' },
      html('span', { class: 'label' }, partitioned ? state.partition || '(none)' : kind),
      observed && badge('plain', 'observing'),
      cells(state),
    );
  return html(
    'div',
    {
      class: `policy ${kind.toLowerCase().replace(/\W+/g, '-')}`,
      'data-key': `${kind} ${name}`,
      title: name,
    },
    partitioned &&
      html('p', {}, html('b', {}, kind), ` ${shown}${plural(total, 'partition')}${hint}`),
    html('ul', {}, states.map(row)),
  );
}

export function breakerPanel(view: PolicyView<CircuitView>, actions: boolean): Element {
  return panel('Breaker', view, (circuit) => [
    circuitBadge(circuit),
    html('span', { class: 'story' }, story(circuit)),
    actions && actionButtons(view.name, circuit),
  ]);
}

function meter(load: number, isFull: boolean): Element {
  return svg(
    'svg',
    { class: isFull ? 'meter full' : 'meter', 'aria-hidden': 'true' },
    svg('rect', { height: '100%', width: `${Math.min(100, 100 * load)}%` }),
  );
}

export function summaryPanel(view: DependencyView['others'][number], named: boolean): Element {
  return panel(view.label, view, ({ text, load }) => [
    meter(load, load >= 1),
    html('span', { class: 'story' }, text, named && ` · ${view.name}`),
  ]);
}

/** `named` tells it from the dependency's own. */
export function bulkheadPanel(view: PolicyView<SlotsView>, named: boolean): Element {
  return panel('Bulkhead', view, ({ active, queued, limit, saturated, baselineMs }) => [
    meter(active / limit, saturated),
    html(
      'span',
      { class: 'story' },
      html('b', {}, `${amount(active)} of ${amount(limit)}`),
      ' in use',
      queued > 0 && ` · ${amount(queued)} queued`,
      saturated && ' · full',
      baselineMs !== undefined && ` · learnt from answers in ${measured(baselineMs)}`,
      named && ` · ${view.name}`,
    ),
  ]);
}
