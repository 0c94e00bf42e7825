import { types } from 'node:util';
import { isAbortSignal } from '../core/caller-signal.js';
import type { Invocation } from '../core/invocation.js';
import { comparableArguments } from '../support/values/comparable.js';
import { fingerprintOf } from '../support/values/fingerprint.js';
import { instanceId } from '../support/values/instance-id.js';
import { isOpaque } from '../support/values/readable.js';
import { guarded } from '../util/objects.js';

/** What tells one call from another, within one process. */
export interface CallSignature {
  readonly text: string;
  /** The call takes its subject from somewhere that cannot be seen, such as a closure. */
  readonly isOpaque: boolean;
  /** It has no arguments at all. */
  readonly isEmpty: boolean;
}

const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:/;

function timeOf(value: unknown): number {
  if (typeof value === 'string' && ISO_TIME.test(value)) return Date.parse(value);
  return typeof value === 'number' || types.isDate(value) ? Number(value) : NaN;
}

/** What stands for a value that JSON would write like every other of its kind. */
function contentOf(value: unknown): unknown {
  if (value instanceof FormData) return [...value];
  return isOpaque(value) && !isAbortSignal(value) ? instanceId(value) : value;
}

/** A time between `since` and now was read from the clock, and differs in every attempt. */
export function signatureOf({ site, target, args }: Invocation, since: number): CallSignature {
  const until = Date.now();
  const data = comparableArguments(args);
  let isOpaque = data.length === 0;
  const text = guarded(() =>
    fingerprintOf([site.label, instanceId(target), data], (value) => {
      if (typeof value === 'function' && data.includes(value)) {
        isOpaque = true;
        return String(value);
      }
      const time = timeOf(value);
      return time >= since && time <= until ? 'now' : contentOf(value);
    }),
  );
  return { text: text ?? site.label, isOpaque: isOpaque || !text, isEmpty: data.length === 0 };
}
