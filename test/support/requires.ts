import { describe } from '@jest/globals';

/** `describe`, or if `found` is falsy a skip that says how to install what is missing. */
export function describeWith(found: unknown, program: string, install: string) {
  if (found) return describe;
  // `.ci/run` fails on this line.
  process.stderr.write(`SKIPPED: ${program} is not installed. Install it with: ${install}\n`);
  return describe.skip;
}
