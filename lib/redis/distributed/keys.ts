import type { Place, Subject } from '../../fleet/distributed-state.js';

/** Part of every key. Releases that give a key or a value another meaning must not share it. */
const FORMAT = 'v1';

/** JSON, so that no name or partition can pass for another. */
export function idOf({ policy, partition }: Subject): string {
  return JSON.stringify(partition === undefined ? [policy] : [policy, partition]);
}

export function subjectOf(id: string): Subject {
  const [policy, partition] = JSON.parse(id) as [string, string?];
  return { policy, partition };
}

/** The keys of one place have one hash tag, and so one Cluster slot. */
export function keysOf(prefix: string, place: Place, names: readonly string[]): string[] {
  const tag = 'subject' in place ? `${place.kind}:${idOf(place.subject)}` : place.kind;
  return names.map((name) => `${prefix}${FORMAT}:{${tag}}:${name}`);
}
