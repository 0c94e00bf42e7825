import { inspect } from 'node:util';
import ms from 'ms';
import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import { MAX_TIMER_MS } from '../core/index.js';
import { type AnyFunction, ignore, isObject, isPlainObject } from '../util/objects.js';

export { optional } from 'valibot';

/** Milliseconds, or text such as `'2s'`, `'1.5 s'`, `'2 Seconds'` or `'2000'`. */
export type Duration = number | string;

/** A number, or its text as the environment gives it. */
export type Numeric = number | string;

export type Schema<T> = v.GenericSchema<unknown, T>;

/** A schema from a function that returns the parsed value, or `undefined` for a bad one. */
export function parsed<T>(expected: string, read: (input: unknown) => T | undefined): Schema<T> {
  return v.pipe(
    v.unknown(),
    v.rawTransform(({ dataset, addIssue, NEVER }) => {
      const value = read(dataset.value);
      if (value === undefined) addIssue({ message: `must be ${expected}` });
      return value ?? NEVER;
    }),
  );
}

export function toNumber(input: unknown): number {
  if (typeof input === 'number') return input;
  return typeof input === 'string' && /^\s*-?(\d+\.?\d*|\.\d+)\s*$/.test(input) ? +input : NaN;
}

/** NaN for what is not a duration. */
export function toMilliseconds(input: unknown): number {
  if (typeof input !== 'string') return typeof input === 'number' ? input : NaN;
  const text = input.trim().replace(/\s+/g, ' ');
  return (text === '' ? undefined : ms(text as ms.StringValue)) ?? NaN;
}

export function numberWhere(expected: string, holds: (value: number) => boolean): Schema<number> {
  return parsed(expected, (input) => {
    const value = toNumber(input);
    return Number.isFinite(value) && holds(value) ? value : undefined;
  });
}

export function wholeNumber(min: number, max = 1e9): Schema<number> {
  return numberWhere(
    `a whole number from ${min} to ${max.toLocaleString('en-US')}`,
    (value) => Number.isInteger(value) && value >= min && value <= max,
  );
}

function durationBetween(min: number, max: number, range: string): Schema<number> {
  return parsed(`a duration ${range}, such as 2000 or '2s'`, (input) => {
    const value = toMilliseconds(input);
    return value >= min && value <= max ? value : undefined;
  });
}

export const duration = durationBetween(1, MAX_TIMER_MS, 'from 1 ms to 24 days');
export const durationOrZero = durationBetween(0, MAX_TIMER_MS, 'from 0 to 24 days');
/** For ages, which no timer waits for. */
export const longDuration = durationBetween(1, ms('100y'), 'from 1 ms to 100 years');

export const growthFactor = numberWhere('a number of at least 1', (value) => value >= 1);

export const percent = numberWhere(
  'a percentage from 1 to 100 (write 50, not 0.5)',
  (value) => value >= 1 && value <= 100,
);

export const flag = parsed('true or false', (input) => {
  const text = typeof input === 'string' ? input.trim().toLowerCase() : input;
  if (text === true || text === 'true') return true;
  return text === false || text === 'false' ? false : undefined;
});

export const name = parsed('text of 1 to 200 characters, on one line', (input) =>
  typeof input === 'string' && /^(?=.*\S)\P{Cc}{1,200}$/u.test(input) ? input : undefined,
);

export function callback<F extends AnyFunction>(): Schema<F> {
  return parsed('a function', (input) => (typeof input === 'function' ? (input as F) : undefined));
}

export function oneOf<const T extends string>(...choices: T[]): Schema<T> {
  return parsed(`one of ${choices.map((choice) => `'${choice}'`).join(', ')}`, (input) =>
    choices.find((choice) => typeof input === 'string' && choice === input.trim().toLowerCase()),
  );
}

/** An object that has no keys but these. */
export function options<const Entries extends v.ObjectEntries>(
  entries: Entries,
): Schema<v.InferOutput<v.StrictObjectSchema<Entries, undefined>>> {
  const known = Object.keys(entries).join(', ');
  return v.pipe(
    v.custom(isPlainObject, `must be an object with any of: ${known}`),
    v.strictObject(entries, (issue) =>
      issue.expected === 'never' ? `is unknown. The options are: ${known}` : 'is required',
    ),
  );
}

/** Picks one of two schemas by the input's form, so that an error speaks of the form meant. */
export function either<A, B>(
  isFirst: (input: unknown) => boolean,
  first: Schema<A>,
  second: Schema<B>,
): Schema<A | B> {
  return v.lazy((input) => (isFirst(input) ? first : second));
}

/**
 * `where` names the class, method and decorator, or the place in the module's options.
 * `validate` says what is wrong with values that are each valid alone.
 */
export function parse<T>(
  schema: Schema<T>,
  input: unknown,
  where: string,
  validate?: (settings: T) => string | undefined,
): T {
  const result = v.safeParse(schema, input);
  if (result.success) {
    const problem = validate?.(result.output);
    if (problem) throw new ResilienceConfigError(where, problem);
    return result.output;
  }

  // A misspelt key also makes the right one missing, and is the better clue.
  const issue = result.issues.find(({ expected }) => expected === 'never') ?? result.issues[0];
  const path = v.getDotPath(issue);
  const subject = path === null ? 'its argument' : `option "${path}"`;
  const got = issue.message.startsWith('must be')
    ? `, but is ${inspect(issue.input, { depth: 1, maxStringLength: 80, breakLength: Infinity })}`
    : '';
  throw new ResilienceConfigError(where, `${subject} ${issue.message}${got}.`);
}

/** For what a user's function returned. A promise's own rejection must not end the process. */
export function refusePromise(value: unknown, where: string, option: string): void {
  if (!isObject(value) || typeof value.then !== 'function') return;
  Promise.resolve(value).catch(ignore);
  throw new ResilienceConfigError(where, `\`${option}\` must answer synchronously.`);
}
