import type { DependencyView, Health, Overview } from '../view.js';
import { cause } from './cause.js';
import { type Child, html } from './dom.js';
import { amount, plural } from './format.js';
import { method } from './method.js';
import { badge, breakerPanel, bulkheadPanel, circuitBadge, summaryPanel } from './policies.js';
import { chart, legend, rates } from './traffic.js';

const HEALTHS: readonly Health[] = ['failing', 'degraded', 'healthy', 'idle'];
/** In a longer list only the troubled start unfolded, and no more than this many of them. */
const MAX_UNFOLDED = 8;

/** What the operator has done to the page. */
export interface Choices {
  filter: string;
  readonly unfolded: Map<string, boolean>;
  /** The names in the order that they must keep, while someone is reading further down. */
  order: string[];
}

const isTroubled = ({ health }: DependencyView): boolean =>
  health === 'failing' || health === 'degraded';

function matches(dependency: DependencyView, filter: string): boolean {
  const { name, health, breaker, bulkheads, others, methods, cause } = dependency;
  const policies = [...(breaker ? [breaker] : []), ...bulkheads, ...others];
  const texts = [
    name,
    health,
    html('span', {}, badges(dependency)).textContent,
    ...[...cause.errors, ...cause.routes].map((it) => it.name),
    ...(breaker?.states.map(({ state }) => state) ?? []),
    ...methods.flatMap((it) => [
      it.name,
      ...it.pipeline.map(({ settings: { label } }) => (typeof label === 'string' ? label : '')),
    ]),
    ...policies.flatMap((it) => [it.name, ...it.states.map(({ partition }) => partition)]),
  ];
  return texts.some((text) => text?.toLowerCase().includes(filter));
}

function badges({ health, breaker, bulkheads, methods, cause }: DependencyView): Child {
  const whole = breaker?.partitioned || breaker?.observed ? undefined : breaker?.states[0];
  const fallbacks = [...new Set(methods.flatMap((it) => (it.isDegraded ? it.fallbacks : [])))];
  const [error] = health === 'failing' || health === 'degraded' ? cause.errors : [];
  return [
    whole && whole.state !== 'closed' && circuitBadge(whole, 'breaker '),
    error && badge('bad', error.name),
    breaker?.partitioned &&
      breaker.troubled > 0 &&
      badge('warn', `${amount(breaker.troubled)} of ${amount(breaker.total)} breakers not closed`),
    bulkheads.some(({ troubled }) => troubled > 0) && badge('warn', 'bulkhead full'),
    fallbacks.length > 0 && badge('warn', `serving ${fallbacks.join(', ')}`),
    health === 'degraded' &&
      methods.some(({ traffic }) => traffic.recentRetries > 0) &&
      badge('warn', 'retrying'),
    methods.some(({ overrides }) => overrides.length > 0) && badge('plain', 'overridden'),
    methods.some(({ misfits }) => misfits.length > 0) && badge('plain', 'timeouts do not fit'),
  ];
}

function details(dependency: DependencyView, overview: Overview): Child {
  const { name, breaker, bulkheads, others, methods } = dependency;
  const panels = bulkheads.map((bulkhead) => bulkheadPanel(bulkhead, bulkhead.name !== name));
  panels.push(...others.map((other) => summaryPanel(other, other.name !== name)));
  if (breaker) panels.unshift(breakerPanel(breaker, overview.actions));
  return [
    cause(dependency, overview),
    panels.length > 0 && html('div', { class: 'policies', 'data-key': 'policies' }, panels),
    methods.map((view) => method(view, overview)),
  ];
}

function card(dependency: DependencyView, overview: Overview, unfolded: boolean): Element {
  const { name, health, methods } = dependency;
  return html(
    'section',
    { class: `dependency ${health}`, 'data-key': name, 'aria-label': name },
    html(
      'h2',
      {},
      html(
        'button',
        { 'data-fold': name, 'aria-expanded': String(unfolded) },
        html(
          'span',
          { class: 'title' },
          html('span', { class: `health ${health}` }, health),
          html('span', { class: 'name' }, name),
          badges(dependency),
        ),
        !unfolded && [chart(methods, overview), rates(methods, overview)],
      ),
    ),
    unfolded && details(dependency, overview),
  );
}

function tally({ dependencies }: Overview): Element {
  const counts = HEALTHS.map((health) => {
    const count = dependencies.filter((it) => it.health === health).length;
    return count > 0 && html('span', { class: `health ${health}` }, `${amount(count)} ${health}`);
  });
  const total = plural(dependencies.length, 'dependency', 'dependencies');
  return html('p', { class: 'tally' }, html('b', {}, total), counts);
}

function notice(title: string, advice: string): Element {
  return html('div', { class: 'notice' }, html('h2', {}, title), html('p', {}, advice));
}

export function dependencies(overview: Overview, { filter, unfolded, order }: Choices): Child {
  if (overview.dependencies.length === 0) {
    return notice(
      'No policies yet',
      'Put @Timeout, @Retry, @CircuitBreaker or @Resilience on a method, and it appears here.',
    );
  }
  const places = new Map(order.map((name, place) => [name, place]));
  const placeOf = ({ name }: DependencyView): number => places.get(name) ?? places.size;
  const shown = overview.dependencies
    .filter((it) => matches(it, filter.trim().toLowerCase()))
    .sort((a, b) => placeOf(a) - placeOf(b));
  const worst = shown.filter(isTroubled).slice(0, MAX_UNFOLDED);
  const startsUnfolded = (dependency: DependencyView): boolean =>
    shown.length <= MAX_UNFOLDED || worst.includes(dependency);
  return [
    html('div', { class: 'summary' }, tally(overview), legend(overview)),
    shown.map((it) => card(it, overview, unfolded.get(it.name) ?? startsUnfolded(it))),
    shown.length === 0 &&
      notice(`Nothing matches “${filter}”`, 'Try a dependency, a method or a partition.'),
  ];
}
