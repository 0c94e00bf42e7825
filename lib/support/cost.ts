import { numberWhere, parse } from './options.js';

const schema = numberWhere(
  'a number of 0 or more',
  (value) => value >= 0 && Number.isFinite(value),
);

/** An estimate, such as a text's length over four, is rounded up. */
export function parseCost(given: unknown, where: string): number {
  return Math.ceil(
    typeof given === 'number' && given >= 0 && given < Infinity
      ? given
      : parse(schema, given, where),
  );
}
