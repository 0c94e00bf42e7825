import { processWide } from '../util/process-wide.js';

/** Set by `passThrough()`, in either copy of the package. */
export const unitTest = processWide(
  'unit-test',
  (): { current?: { readonly transaction: unknown } } => ({}),
);
