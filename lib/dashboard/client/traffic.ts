import type { Counts, MethodView, Overview, Series } from '../view.js';
import { html, svg } from './dom.js';
import { amount, percent, roughly } from './format.js';

/** Bottom to top, so that errors sit on the baseline where they are easiest to compare. */
const SERIES: readonly Series[] = ['failed', 'rejected', 'degraded', 'cancelled', 'ok'];
/** A young process fills the chart sooner than if it always showed five minutes. */
const MIN_BARS = 12;
const HEIGHT = 100;
/** One error among thousands of calls is still drawn. */
const MIN_HEIGHT = 8;

type Methods = readonly MethodView[];

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);
const barCount = ({ intervals }: Overview): number => Math.max(MIN_BARS, intervals);

function recent(methods: Methods, ...series: readonly (keyof Counts)[]): number {
  return sum(methods.flatMap(({ traffic }) => series.map((name) => traffic.recent[name])));
}

export function rates(methods: Methods, { recentMs }: Overview): Element {
  const calls = recent(methods, ...SERIES);
  if (calls === 0) return html('span', { class: 'rates muted' }, 'No recent calls');
  const errors = recent(methods, 'failed', 'rejected');
  const degraded = recent(methods, 'degraded');
  const share = (tone: string, count: number, name: string): Element =>
    html('span', { class: tone }, html('b', {}, percent(count, calls)), ` ${name} `);
  const perSecond = calls / Math.max(1, recentMs / 1000);
  return html(
    'span',
    { class: 'rates' },
    html('span', {}, html('b', {}, amount(perSecond)), ' calls/s'),
    ' ',
    // "0% errors" would read as good news while a fallback answers every call.
    (errors > 0 || degraded === 0) && share(errors > 0 ? 'bad' : '', errors, 'errors'),
    degraded > 0 && share('warn', degraded, 'degraded'),
  );
}

export function degradedShare(methods: Methods): string {
  return percent(recent(methods, 'degraded'), recent(methods, ...SERIES));
}

/** Stacked bars, one for each interval, newest on the right. */
export function chart(methods: Methods, overview: Overview): Element {
  const { intervals } = overview;
  const columns = Array.from({ length: intervals }, (_, at) =>
    SERIES.map((name) => sum(methods.map(({ traffic }) => traffic.history[name]?.[at] ?? 0))),
  );
  const peak = Math.max(1, ...columns.map(sum));
  const bars = barCount(overview);
  const paths = SERIES.map(() => '');
  columns.forEach((counts, at) => {
    let top = HEIGHT;
    counts.forEach((count, series) => {
      if (count === 0) return;
      const height = Math.max(MIN_HEIGHT, Math.round((count / peak) * HEIGHT));
      top -= height;
      paths[series] = `${paths[series] ?? ''}M${bars - intervals + at} ${top}h.82v${height}h-.82z`;
    });
  });

  const totals = SERIES.map(
    (name, series) => `${amount(sum(columns.map((counts) => counts[series] ?? 0)))} ${name}`,
  );
  return svg(
    'svg',
    { class: 'chart', role: 'img', viewBox: `0 0 ${bars} ${HEIGHT}`, preserveAspectRatio: 'none' },
    svg('title', {}, `Calls in this chart: ${totals.reverse().join(', ')}`),
    SERIES.map((name, series) => svg('path', { class: name, d: paths[series] })),
  );
}

export function legend(overview: Overview): Element {
  return html(
    'p',
    { class: 'legend muted' },
    html('span', {}, `Calls in the last ${roughly(barCount(overview) * overview.intervalMs)}`),
    SERIES.toReversed().map((name) => html('span', { class: `key ${name}` }, name)),
  );
}
