import { inspect } from 'node:util';
import { closest } from 'fastest-levenshtein';
import { ResilienceConfigError } from '../classify/errors.js';
import type { StageRequest } from './resolve-stages.js';

/** What a method answers to: the names of its policies, its preset, and last `Class.method`. */
export function namesOf(
  { label, own, inherited }: StageRequest,
  policies: readonly { readonly name: string }[],
): string[] {
  const preset = (own.preset ?? inherited?.preset)?.preset;
  const shared = [...policies.map(({ name }) => name), preset ?? label].filter(
    (it) => it !== label,
  );
  return [...new Set(shared), label];
}

const MOST_LISTED = 30;

export function checkName(
  where: string,
  name: string,
  known: readonly string[],
  advice = '',
): void {
  if (known.includes(name)) return;
  const names = [...new Set(known)].sort();
  const guess =
    names.length > 0 && typeof name === 'string'
      ? `Did you mean ${inspect(closest(name, names))}? `
      : '';
  const list = names.length > MOST_LISTED ? '' : `The names are: ${names.join(', ') || 'none'}. `;
  throw new ResilienceConfigError(
    where,
    `no decorated method, preset, policy or HTTP client is named ${inspect(name)}. ${guess}${list}${advice}`.trim(),
  );
}
