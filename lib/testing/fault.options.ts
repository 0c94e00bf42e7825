import * as v from 'valibot';
import { flag, options, parsed, percent, wholeNumber } from '../support/options.js';

export interface FaultOptions {
  /** How many attempts it strikes before it wears off. Default: no limit. */
  times?: number;
  /** The share of attempts that it strikes, from 1 to 100. Default: 100. */
  percent?: number;
  /** Decides which attempts `percent` picks: the same ones in every run. Default: 1. */
  seed?: number;
}

export interface HangOptions extends FaultOptions {
  /** Runs the method first, so that the work is done and only its answer is lost. Default: false. */
  afterWork?: boolean;
}

export interface FailOptions extends HangOptions {
  /** What is thrown. Default: a refused connection, or with `afterWork` a lost one. */
  error?: object;
}

const faultEntries = {
  times: v.optional(wholeNumber(1)),
  percent: v.optional(percent, 100),
  seed: v.optional(wholeNumber(0, Number.MAX_SAFE_INTEGER), 1),
};
const hangEntries = { ...faultEntries, afterWork: v.optional(flag, false) };
const error = parsed('an error, such as new NotFoundException()', (input) =>
  typeof input === 'object' && input !== null ? input : undefined,
);

export const faultSchema = options(faultEntries);
export const hangSchema = options(hangEntries);
export const failSchema = options({ ...hangEntries, error: v.optional(error) });

export type FaultSettings = v.InferOutput<typeof faultSchema>;
