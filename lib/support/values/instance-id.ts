import { randomUUID } from 'node:crypto';
import { isObject } from '../../util/objects.js';

const instanceIds = new WeakMap<object, string>();

/** Tells an instance from every other in this process. */
export function instanceId(target: unknown): string | undefined {
  if (!isObject(target)) return undefined;
  if (!instanceIds.has(target)) instanceIds.set(target, randomUUID());
  return instanceIds.get(target);
}
