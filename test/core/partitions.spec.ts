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
  expect(looks).toBeLessThanOrEqual(102 * 1000);
});

it('keeps the busy among a stream of idle ones, without looking at them for each new key', () => {
  let looks = 0;
  const { partitions, disposed } = partitionsOf(1000, (key) => ++looks > 0 && Number(key) >= 900);
  for (let key = 0; key < 11_000; key++) partitions.get(key);
  expect(disposed).toEqual(Array.from({ length: 10_000 }, (_, index) => String(900 + index)));
  expect(looks).toBeLessThanOrEqual(11 * 10_000);
});

it('does not search every partition for each new key while only the newest is idle', () => {
  let looks = 0;
  const { partitions } = partitionsOf(1000, (key) => ++looks > 0 && Number(key) >= 999);
  for (let key = 0; key < 1100; key++) partitions.get(key);
  expect(looks).toBeLessThanOrEqual(130 * 100);
});

it('goes back to dropping the idle first', () => {
  const { partitions, disposed } = partitionsOf(1000, (key) => key === '1005');
  for (let key = 0; key < 1020; key++) partitions.get(key);
  expect(disposed).toContain('1005');
});

it('disposes of every partition', () => {
  const { partitions, disposed } = partitionsOf(10, () => false);
  for (const key of ['a', 'b']) partitions.get(key);
  partitions.dispose();
  expect([disposed.sort(), partitions.all()]).toEqual([['a', 'b'], []]);
});
