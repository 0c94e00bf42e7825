import { SlidingSum } from '../support/stats/sliding-sum.js';
import type { Counted } from './view.js';

export const RECENT_MS = 30_000;
const MAX_NAMES = 50;

/** How often each name has come up lately. Past `MAX_NAMES`, new ones count as "other". */
export class Tally {
  private readonly sums = new Map<string, SlidingSum>();

  add(given: string, time: number): void {
    const { sums } = this;
    const name = sums.has(given) || sums.size < MAX_NAMES ? given : 'other';
    const sum = sums.get(name) ?? new SlidingSum(RECENT_MS);
    sums.set(name, sum);
    sum.add(1, time);
  }

  recent(time: number): Counted[] {
    for (const [name, sum] of this.sums) if (sum.at(time) === 0) this.sums.delete(name);
    return [...this.sums].map(([name, sum]) => ({ name, count: sum.at(time) }));
  }
}

/** The most frequent few of several lists. */
export function commonest(lists: readonly (readonly Counted[])[], most = 5): Counted[] {
  const counts = new Map<string, number>();
  for (const { name, count } of lists.flat()) counts.set(name, (counts.get(name) ?? 0) + count);
  return [...counts]
    .map(([name, count]) => ({ name, count }))
    .sort((a, b) => b.count - a.count)
    .slice(0, most);
}
