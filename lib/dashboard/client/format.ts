const upToFourDigits = new Intl.NumberFormat('en', { maximumSignificantDigits: 4 });
const UNITS = [
  ['d', 172_800_000, 86_400_000],
  ['h', 7_200_000, 3_600_000],
  ['min', 120_000, 60_000],
  ['s', 1000, 1000],
] as const;

export function duration(ms: number): string {
  if (ms > 0 && ms < 1) return '<1 ms';
  const [unit, , size] = UNITS.find(([, from]) => ms >= from) ?? ['ms', 0, 1];
  return `${upToFourDigits.format(ms / size)} ${unit}`;
}

/** A percentile is only good to two digits. */
export function measured(ms: number): string {
  return duration(Number(ms.toPrecision(2)));
}

/** For a clock that is ticking, where fractions would only flicker. */
export function roughly(ms: number): string {
  const step = ms < 120_000 ? 1000 : 60_000;
  return duration(Math.max(1, Math.round(ms / step)) * step);
}

export function amount(value: number): string {
  return value.toLocaleString('en', { maximumFractionDigits: value < 10 ? 1 : 0 });
}

export function percent(part: number, whole: number): string {
  const value = (100 * part) / Math.max(1, whole);
  return value > 0 && value < 0.1 ? '<0.1%' : `${amount(value)}%`;
}

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${amount(count)} ${count === 1 ? one : many}`;
}
