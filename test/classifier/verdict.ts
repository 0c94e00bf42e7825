import { classify } from 'nestjs-ballast';
import { isUncertain } from '../../lib/classify/classify.js';

/** The kind, with `?` if the work may have happened all the same. */
export const verdict = (error: unknown) => classify(error) + (isUncertain(error) ? '?' : '');

export const errorWith = (fields: object, message = 'failed') =>
  Object.assign(new Error(message), fields);
