import * as v from 'valibot';
import { type Duration, duration, options } from '../core/options.js';

export interface TimeoutOptions {
  /** The limit for each attempt. Default: none. */
  attempt?: Duration;
  /** The limit for the whole call, with its retries and waits. Default: none. */
  total?: Duration;
}

export const timeoutSchema = options({
  attempt: v.optional(duration),
  total: v.optional(duration),
});
