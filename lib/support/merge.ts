import { isPlainObject } from '../util/objects.js';

/** Later layers win, field by field and at every depth. `undefined` is a field not given. */
export function merge(...layers: (object | undefined)[]): Record<string, unknown> {
  const merged = new Map<string, unknown>();
  for (const [key, value] of layers.flatMap((layer) => Object.entries<unknown>({ ...layer }))) {
    if (value === undefined) continue;
    const earlier = merged.get(key);
    merged.set(
      key,
      isPlainObject(value) ? merge(isPlainObject(earlier) ? earlier : {}, value) : value,
    );
  }
  return Object.fromEntries(merged);
}
