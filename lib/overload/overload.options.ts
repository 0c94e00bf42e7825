import * as v from 'valibot';
import { either, flag, options } from '../support/options.js';
import { isObject } from '../util/objects.js';

export interface OverloadOptions {
  /** Paths that are never held or refused, with all below them, beside health probes. Default: none. */
  exempt?: readonly string[];
}

const path = v.pipe(v.string(), v.startsWith('/', 'must be a path that starts with "/"'));

export const overloadSchema = either(
  isObject,
  options({ exempt: v.optional(v.array(path), []) }),
  flag,
);
