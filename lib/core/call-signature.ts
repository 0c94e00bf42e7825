import { randomUUID } from 'node:crypto';
import { types } from 'node:util';
import type { Invocation } from './call.js';
import { isOpaque } from '../identity/readable.js';
import { isAbortSignal } from './caller-signal.js';
import { comparableArguments } from './comparable.js';
import { fingerprintOf } from './fingerprint.js';
import { guarded, isObject } from './types.js';

/** What tells one call from another, within one process. */
export interface CallSignature {
  readonly text: string;
  /** The call takes its subject from somewhere that cannot be seen, such as a closure. */
  readonly isOpaque: boolean;
  /** It has no arguments at all. */
  readonly isEmpty: boolean;
}

const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:/;

const instanceIds = new WeakMap<object, string>();

/** Tells an instance from every other in this process. */
export function instanceId(target: unknown): string | undefined {
  if (!isObject(target)) return undefined;
  if (!instanceIds.has(target)) instanceIds.set(target, randomUUID());
  return instanceIds.get(target);
}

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
