import * as v from 'valibot';
import { type BackoffOptions, backoffSchema } from '../policies/retry/retry.options.js';
import { either, name, type Numeric, options, wholeNumber } from '../support/options.js';

export interface AutoAckOptions {
  /** How often a message may fail before it is dead-lettered. A BullMQ job's own go first. Default: 8. */
  attempts?: Numeric;
  /** The wait after a failure. Default: from 1 s, doubling up to 30 s, with `'equal'` jitter. */
  backoff?: BackoffOptions;
  /** The queue or topic for dead letters, or `false` to leave them to RabbitMQ. Default: `<source>.dead-letter`. */
  deadLetter?: string | false;
}

export const autoAckSchema = options({
  attempts: v.optional(wholeNumber(1), 8),
  backoff: v.optional(backoffSchema(1000, 'equal'), {}),
  deadLetter: v.optional(either((input) => input === false, v.literal(false), name)),
});

export type AutoAckSettings = v.InferOutput<typeof autoAckSchema> & {
  /** `Class.method`. */
  readonly label: string;
};
