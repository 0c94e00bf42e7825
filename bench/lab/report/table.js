export const NAMES = {
  unprotected: 'Unprotected',
  cockatiel: 'cockatiel',
  ballast: 'nestjs-ballast',
  bare: 'Bare @Resilience()',
};

/** Figures this close, as a share of the larger, are a tie whatever the row's own margin. */
const RELATIVE_MARGIN = 0.05;

export function formatNumber(value, digits = 0) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return value.toLocaleString('en-US', options);
}

function cell(value, { unit = '', digits, never, label }) {
  if (value === undefined) return 'not run';
  if (value === Infinity && never) return never;
  if (!Number.isFinite(value)) throw new Error(`"${label}" came out as ${value}`);
  return `${formatNumber(value, digits)}${unit === '%' ? '' : ' '}${unit}`.trim();
}

/** One of our columns against the rival's. Nothing, if either was not run. */
export function verdict({ values, margin, higherIsBetter = false }, column = 2) {
  const [theirs, ours] = [values[1], values[column]];
  if (theirs === undefined || ours === undefined) return undefined;
  const gap = Math.abs(ours - theirs);
  const noise = Math.max(margin, RELATIVE_MARGIN * Math.max(ours, theirs));
  if (ours === theirs || (gap !== Infinity && gap <= noise)) return 'tie';
  return ours > theirs === higherIsBetter ? 'win' : 'loss';
}

function outcome(row, column) {
  const result = verdict(row, column);
  const target = column === 2 && row.target;
  return [
    result === 'loss' ? '**loss**' : result,
    target && `target ${target.met ? 'met' : '**missed**'}: ${target.text}`,
  ]
    .filter(Boolean)
    .join('; ');
}

export function table({ rows, baseline = NAMES.unprotected, rival = NAMES.cockatiel }) {
  const hasBare = rows.some(({ values }) => values.length > 3);
  const ours = hasBare ? [2, 3] : [2];
  const names = [baseline, rival, ...ours.map((column) => Object.values(NAMES)[column])];
  const verdicts = ours.map((column) => `${column === 2 ? 'Ours' : 'Bare'} against ${rival}`);
  return [
    ['Measure', ...names, ...verdicts],
    ['---', ...names.map(() => '--:'), ...verdicts.map(() => '---')],
    ...rows.map((row) => [
      row.label,
      ...names.map((_, column) => cell(row.values[column], row)),
      ...ours.map((column) => outcome(row, column)),
    ]),
  ]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n');
}
