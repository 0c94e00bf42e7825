import type { MethodView, Misfit, OverrideView, Overview } from '../view.js';
import { html, svg } from './dom.js';
import { duration, measured, plural, roughly } from './format.js';
import { pipeline } from './pipeline.js';
import { chart, degradedShare, rates } from './traffic.js';

const NO_SUGGESTION = {
  'few-calls': 'A suggestion needs 100 calls',
  'cut-off': 'p99 is cut off by the timeout',
  unhealthy: 'No suggestion while calls fail',
  learnt: 'The timeout follows the latency',
};

const TIMEOUT_NAMES = { attempt: 'timeout', total: 'total', learnt: 'timeout' };

const MISFITS: Partial<Record<string, string>> = {
  attempt: 'The attempt timeout is',
  retries: 'All attempts with their waits need',
  queue: 'The queue timeout is',
  'rate-limit': 'The rate limit may wait',
  hedge: 'The hedge delay is',
};

function latency({ name, latency: view }: MethodView, { actions, windowMs }: Overview): Element {
  if (!view) return html('div', { class: 'latency muted' }, 'No recent answers');
  const { timeout, suggestion, suggestedTotal, hangMs } = view;
  const isSuggested = typeof suggestion === 'number';
  const scale = Math.max(view.p99, timeout?.ms ?? 0, isSuggested ? suggestion : 0);
  const at = (ms: number): string => `${Math.max(1, (99 * ms) / scale).toFixed(1)}%`;
  const figure = (name: string, ms: number, format = duration): Element =>
    html('span', {}, `${name} `, html('b', {}, format(ms)), ' ');
  const mark = (name: string, ms: number): Element =>
    svg('rect', { class: name, x: at(ms), width: 2, height: '100%' });

  return html(
    'div',
    { class: suggestion === 'cut-off' ? 'latency cut-off' : 'latency' },
    html(
      'p',
      { class: 'figures' },
      figure('p50', view.p50, measured),
      figure('p99', view.p99, measured),
      timeout ? figure(TIMEOUT_NAMES[timeout.kind], timeout.ms) : html('span', {}, 'no timeout'),
    ),
    svg(
      'svg',
      { class: 'gauge', 'aria-hidden': 'true' },
      svg('rect', { class: 'track', y: 3, height: 6, width: '99%' }),
      svg('rect', { class: 'p99', y: 3, height: 6, width: at(view.p99) }),
      svg('rect', { class: 'p50', y: 3, height: 6, width: at(view.p50) }),
      timeout && mark('limit', timeout.ms),
      isSuggested && mark('suggested', suggestion),
    ),
    isSuggested
      ? html(
          'p',
          { class: 'suggestion' },
          figure('Suggested attempt timeout', suggestion),
          suggestedTotal !== undefined && figure('with a total of', suggestedTotal),
          actions &&
            suggestion !== timeout?.ms &&
            html(
              'button',
              {
                'data-action': 'apply',
                'data-target': name,
                'data-attempt': suggestion,
                'data-total': suggestedTotal,
                'aria-label': `Apply to ${name}`,
              },
              'Apply',
            ),
        )
      : html(
          'p',
          { class: 'muted' },
          NO_SUGGESTION[suggestion],
          hangMs !== undefined && `. Silence for ${duration(hangMs)} is a hang`,
        ),
    html('p', { class: 'muted' }, `Answers of the last ${roughly(windowMs)}`),
  );
}

function misfit({ what, needsMs, totalMs }: Misfit): Element {
  const text = `${MISFITS[what] ?? `The wait for ${what} is`} ${duration(needsMs)}, but the total is ${duration(totalMs)}.`;
  return html('p', { class: 'note misfit' }, text);
}

function override(
  { target, stages, isLive, expiresInMs }: OverrideView,
  { actions }: Overview,
): Element {
  const until = expiresInMs === undefined ? '' : ` for another ${roughly(expiresInMs)}`;
  return html(
    'p',
    { class: 'note override', 'data-key': `override ${target} ${stages} ${String(isLive)}` },
    `Overridden ${isLive ? 'live' : 'at boot'}${until}, as “${target}”: `,
    html('b', {}, stages),
    ' ',
    isLive &&
      actions &&
      html(
        'button',
        { 'data-action': 'undo', 'data-target': target, 'aria-label': `Undo ${target}` },
        'Undo',
      ),
  );
}

export function method(view: MethodView, overview: Overview): Element {
  const { name, fallbacks, traffic } = view;
  const retries = plural(traffic.recentRetries, 'retry', 'retries');
  const share = degradedShare([view]);
  const degraded = view.isDegraded
    ? `Degraded now: ${share} of calls are answered by `
    : `In the last ${roughly(overview.recentMs)}, ${share} of calls were answered by `;
  return html(
    'div',
    { class: 'method', 'data-key': `method ${name}` },
    html(
      'div',
      {},
      html('h3', {}, name),
      pipeline(view.pipeline, overview),
      fallbacks.length > 0 &&
        html('p', { class: 'note degraded' }, degraded, html('b', {}, fallbacks.join(', '))),
      traffic.recentRetries > 0 &&
        html('p', { class: 'note' }, `${retries} in the last ${roughly(overview.recentMs)}`),
      view.overrides.map((it) => override(it, overview)),
      view.misfits.map(misfit),
    ),
    html(
      'div',
      { class: 'traffic' },
      rates([view], overview),
      Object.keys(traffic.history).length > 0 && chart([view], overview),
    ),
    latency(view, overview),
  );
}
