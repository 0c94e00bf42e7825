import type { Counted, DependencyView, Overview } from '../view.js';
import { type Child, html } from './dom.js';
import { amount, percent, plural, roughly } from './format.js';

const WOULD_HAVE: Partial<Record<string, string>> = {
  'circuit-rejected': 'refused by the breaker',
  'bulkhead-rejected': 'refused by a bulkhead',
  'rate-limited': 'refused by a rate limit',
  timeout: 'timed out',
};

function fact(term: string, ...text: Child[]): Element {
  return html('div', { 'data-key': term }, html('dt', {}, term), ' ', html('dd', {}, text), ' ');
}

function instead({ methods }: DependencyView): string {
  const sum = (series: 'failed' | 'rejected'): number =>
    methods.reduce((total, it) => total + it.traffic.recent[series], 0);
  const [failed, rejected] = [sum('failed'), sum('rejected')];
  return [
    ...new Set(
      methods.flatMap(({ fallbacks }) => fallbacks.map((label) => `the fallback “${label}”`)),
    ),
    failed > 0 && `the error, in ${plural(failed, 'call')}`,
    rejected > 0 && `a 503, in ${plural(rejected, 'call')}`,
  ]
    .filter(Boolean)
    .join(', ');
}

/** Why a dependency is in trouble, and who feels it. */
export function cause(dependency: DependencyView, { windowMs }: Overview): Child {
  const { sinceMs, attempts, errors, routes, observed } = dependency.cause;
  const list = (counted: readonly Counted[], text: (one: Counted) => string): string =>
    counted.map(text).join(', ');
  const got = instead(dependency);
  const facts = [
    sinceMs !== undefined && fact('Trouble began', `${roughly(sinceMs)} ago`),
    errors.length > 0 &&
      fact(
        `Errors in ${roughly(windowMs)}`,
        list(errors, ({ name, count }) => `${name} in ${percent(count, attempts)}`),
        ` of ${plural(attempts, 'attempt')}`,
      ),
    got && fact('Callers got', got),
    routes.length > 0 &&
      fact(
        'Routes',
        list(routes, ({ name }) => name),
      ),
    observed.length > 0 &&
      fact(
        'Would have been',
        list(observed, ({ name, count }) => `${amount(count)} ${WOULD_HAVE[name] ?? name}`),
      ),
    dependency.timeline.length > 0 &&
      fact(
        'Changes',
        html(
          'ol',
          {},
          dependency.timeline.map(({ agoMs, text }) =>
            html('li', {}, html('span', { class: 'muted' }, `${roughly(agoMs)} ago `), text),
          ),
        ),
      ),
  ];
  return facts.some(Boolean) && html('dl', { class: 'cause', 'data-key': 'cause' }, facts);
}
