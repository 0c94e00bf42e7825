/** Names a value that a policy passes inward, with `call.with` and `call.get`. */
export interface Key<T> {
  /** Whether the calls that the method makes see the value too. */
  readonly inherited: boolean;
  /** A value that has expired is as good as absent, and is let go. */
  expired?(value: T): boolean;
}

/** One value of a list that is never changed, so that calls can share it. */
export interface Entry {
  readonly key: Key<unknown>;
  readonly value: unknown;
  readonly next: Entry | undefined;
}

export function valueIn<T>(list: Entry | undefined, key: Key<T>): T | undefined {
  while (list !== undefined && list.key !== key) list = list.next;
  return list !== undefined && !key.expired?.(list.value as T) ? (list.value as T) : undefined;
}

/** The list has each key once, so that it does not grow in a method that calls itself. */
export function withValue<T>(list: Entry | undefined, key: Key<T>, value: T): Entry {
  let next: Entry | undefined;
  for (; list !== undefined; list = list.next) {
    if (list.key !== key && !list.key.expired?.(list.value)) next = { ...list, next };
  }
  return { key, value, next };
}
