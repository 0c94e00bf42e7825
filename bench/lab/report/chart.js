import { formatNumber, NAMES } from './table.js';

const WIDTH = 720;
const LEGEND_PLACES = [24, 170, 370, 540];
const RIGHT = WIDTH - 28;
const CONTENDERS = Object.keys(NAMES);

// It paints its own background, since a page's theme need not be the system's.
const STYLE = `
svg { --paper: #fff; --ink: #1f2328; --grid: #d8dee4; --band: #f0f2f5;
  --unprotected: #6e7781; --cockatiel: #c25700; --ballast: #0969da; --bare: #1a7f37 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --grid: #30363d; --band: #1c222b;
    --unprotected: #9198a1; --cockatiel: #f0883e; --ballast: #58a6ff; --bare: #3fb950 }
}
text { fill: var(--ink); font: 13px system-ui, sans-serif }
.title { font-size: 16px; font-weight: 600 }
.grid { stroke: var(--grid) }`;

const escape = (text) => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
const round = (value) => (typeof value === 'number' ? Number(value.toFixed(1)) : value);

function tag(name, attributes, content = '') {
  const pairs = Object.entries(attributes).map(([key, value]) => ` ${key}="${round(value)}"`);
  return `<${name}${pairs.join('')}>${content}</${name}>`;
}

const text = (x, y, content, anchor = 'start', more = {}) =>
  tag('text', { x, y, 'text-anchor': anchor, ...more }, escape(content));
const box = (x, y, width, height, style) => tag('rect', { x, y, width, height, style });
const gridLine = (x1, y1, x2, y2) => tag('line', { x1, y1, x2, y2, class: 'grid' });

/** From 0 to a round number above the values, laid between two coordinates. */
function axis(values, from, to) {
  const most = Math.max(1, ...values.filter(Number.isFinite));
  const power = 10 ** Math.floor(Math.log10(most / 6));
  const step = [1, 2, 5, 10].map((n) => n * power).find((size) => most / size <= 6);
  const steps = Math.ceil(most / step);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, i) => round(i * step)),
    place: (value) => from + ((to - from) * value) / (steps * step),
  };
}

function xAxis({ ticks, place }, top, bottom, label) {
  return [
    ...ticks.flatMap((tick) => [
      gridLine(place(tick), top, place(tick), bottom),
      text(place(tick), bottom + 18, tick.toLocaleString('en-US'), 'middle'),
    ]),
    text((place(0) + place(ticks.at(-1))) / 2, bottom + 42, label, 'middle'),
  ];
}

/** In a row, with a variant beneath its contender. */
function legend(series, swatch) {
  return series.flatMap((one) => {
    const x = LEGEND_PLACES[CONTENDERS.indexOf(one.contender)];
    const y = one.variant ? 76 : 56;
    const name = [one.name ?? NAMES[one.contender], one.variant].filter(Boolean).join(', ');
    return [swatch(one, x, y - 4), text(x + 36, y, name)];
  });
}

// cockatiel's line is the wider, so that it shows behind ours where they tie.
function stroke({ contender, variant }, points) {
  const width = contender === 'cockatiel' ? 5 : 2;
  const dashes = variant ? '; stroke-dasharray: 7 5' : '';
  return tag('polyline', {
    points: points.map((point) => point.map(round).join(',')).join(' '),
    style: `fill: none; stroke: var(--${contender}); stroke-width: ${width}; stroke-linejoin: round${dashes}`,
  });
}

function lineChart({ lines, band, x: xLabel, y: yLabel }) {
  const [left, top, bottom] = [72, 96, 350];
  const all = (index) => lines.flatMap(({ points }) => points.map((point) => point[index]));
  const x = axis(all(0), left, RIGHT);
  const y = axis(all(1), bottom, top);
  const place = ([across, up]) => [x.place(across), y.place(up)];
  const [bandFrom, bandTo] = band ? [band.from, band.to].map(x.place) : [];
  const parts = [
    band && box(bandFrom, top - 20, bandTo - bandFrom, bottom - top + 20, 'fill: var(--band)'),
    band && text((bandFrom + bandTo) / 2, top - 6, band.label, 'middle'),
    ...xAxis(x, top, bottom, xLabel),
    ...y.ticks.flatMap((tick) => [
      gridLine(left, y.place(tick), RIGHT, y.place(tick)),
      text(left - 8, y.place(tick) + 4, String(tick), 'end'),
    ]),
    text(-(top + bottom) / 2, 28, yLabel, 'middle', { transform: 'rotate(-90)' }),
    ...lines.map((line) => stroke(line, line.points.map(place))),
    ...legend(lines, (line, at, level) =>
      stroke(
        line,
        [at, at + 30].map((across) => [across, level]),
      ),
    ),
  ];
  return { parts, bottom };
}

function barChart({ groups, x: xLabel, digits, baseline, rival, variant }) {
  const count = groups[0].values.length - (variant ? 1 : 0);
  const series = CONTENDERS.slice(0, count).map((contender) => ({ contender }));
  series[1].name = rival;
  series[0].name = baseline;
  if (variant) series.push({ contender: 'ballast', variant });
  const paint = (one) => `fill: var(--${one.contender}); opacity: ${one.variant ? 0.5 : 1}`;

  const [top, barHeight, gap] = [variant ? 92 : 76, 17, 16];
  const left = 36 + 7 * Math.max(...groups.map(({ label }) => label.length));
  const groupHeight = series.length * barHeight + gap;
  const bottom = top + groups.length * groupHeight;
  const values = groups.flatMap((group) => group.values);
  const x = axis(values, left, RIGHT - 36);

  const bars = groups.flatMap(({ label, values }, index) => [
    text(left - 10, top + (index + 0.5) * groupHeight + 4, label, 'end'),
    ...values.flatMap((value, i) => {
      const y = top + index * groupHeight + gap / 2 + i * barHeight;
      if (!Number.isFinite(value)) return text(left + 6, y + 12, value ? 'no answer' : 'not run');
      return [
        box(left, y, x.place(value) - left, barHeight - 2, paint(series[i])),
        text(x.place(value) + 6, y + 12, formatNumber(value, digits)),
      ];
    }),
  ]);
  const key = legend(series, (one, at, level) => box(at, level - 6, 30, 12, paint(one)));
  return { parts: [...xAxis(x, top, bottom, xLabel), ...bars, ...key], bottom };
}

export function svg(chart) {
  const { parts, bottom } = chart.lines ? lineChart(chart) : barChart(chart);
  const height = bottom + 58;
  const content = [
    tag('title', {}, escape(chart.title)),
    tag('style', {}, STYLE),
    box(0, 0, WIDTH, height, 'fill: var(--paper)'),
    text(24, 30, chart.title, 'start', { class: 'title' }),
    ...parts.filter(Boolean),
  ];
  const root = { xmlns: 'http://www.w3.org/2000/svg', role: 'img', width: WIDTH, height };
  return `${tag('svg', { ...root, viewBox: `0 0 ${WIDTH} ${height}` }, `\n${content.join('\n')}\n`)}\n`;
}
