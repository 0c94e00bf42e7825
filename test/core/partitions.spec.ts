import { expect, it } from '@jest/globals';
import { standaloneHost } from '../../lib/core/host.js';
import { Partitions } from '../../lib/core/partitions.js';

function partitionsOf(maxPartitions: number, isIdle: (partition: string) => boolean) {
  const disposed: string[] = [];
  class State {
    constructor(
      _settings: unknown,
      readonly identity,
    ) {}

    get idle() {
      return isIdle(this.identity.partition);
    }

    configure() {}

    dispose() {
      disposed.push(this.identity.partition);
    }
  }
  const settings = { maxPartitions, partitionBy: String };
  const identity = { host: standaloneHost, policy: 'test' };
  return { partitions: new Partitions(State, settings, identity), disposed };
}

it('does not search every partition for each new key while all are busy', () => {
  let looks = 0;
  const { partitions, disposed } = partitionsOf(1000, () => !++looks);
  for (let key = 0; key < 2000; key++) partitions.get(key);
  expect(disposed).toEqual(Array.from({ length: 1000 }, (_, key) => String(key)));
  expect(looks).toBeLessThanOrEqual(100 * 1000);
});

it('goes back to dropping the idle first', () => {
  const { partitions, disposed } = partitionsOf(1000, (key) => key === '1005');
  for (let key = 0; key < 1012; key++) partitions.get(key);
  expect(disposed.slice(-2)).toEqual(['10', '1005']);
});

it('disposes of every partition', () => {
  const { partitions, disposed } = partitionsOf(10, () => false);
  for (const key of ['a', 'b']) partitions.get(key);
  partitions.dispose();
  expect([disposed.sort(), partitions.all()]).toEqual([['a', 'b'], []]);
});
