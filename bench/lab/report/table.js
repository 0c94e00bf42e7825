export const NAMES = {
  unprotected: 'Unprotected',
  cockatiel: 'cockatiel',
  ballast: 'nestjs-ballast',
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

/** Ours against cockatiel. Nothing, if cockatiel was not run. */
export function verdict({ values: [, theirs, ours], margin, higherIsBetter = false }) {
  if (theirs === undefined) return undefined;
  const gap = Math.abs(ours - theirs);
  const noise = Math.max(margin, RELATIVE_MARGIN * Math.max(ours, theirs));
  if (ours === theirs || (gap !== Infinity && gap <= noise)) return 'tie';
  return ours > theirs === higherIsBetter ? 'win' : 'loss';
}

function outcome(row) {
  const result = verdict(row);
  const { target } = row;
  return [
    result === 'loss' ? '**loss**' : result,
    target && `target ${target.met ? 'met' : '**missed**'}: ${target.text}`,
  ]
    .filter(Boolean)
    .join('; ');
}

export function table({ rows, baseline = NAMES.unprotected }) {
  return [
    ['Measure', baseline, NAMES.cockatiel, NAMES.ballast, 'Ours against cockatiel'],
    ['---', '--:', '--:', '--:', '---'],
    ...rows.map((row) => [row.label, ...row.values.map((value) => cell(value, row)), outcome(row)]),
  ]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n');
}
