import { expect, it } from '@jest/globals';
import { standaloneServices } from '../../lib/context/services.js';
import { Partitions } from '../../lib/support/partitions.js';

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
  const identity = { services: standaloneServices, policy: 'test' };
  return {
    partitions: new Partitions((given, whose) => new State(given, whose), settings, identity),
    disposed,
  };
}

it('does not search every partition for each new key while all are busy', () => {
  let looks = 0;
  const { partitions, disposed } = partitionsOf(1000, () => !++looks);
  const kept = Array.from({ length: 2000 }, (_, key) => partitions.get(key)).filter(Boolean);
  expect([kept.length, disposed, looks]).toEqual([1000, [], 101_000]);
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

it('soon finds one that has become idle, after a search that found none', () => {
  let idle = 'none';
  const { partitions, disposed } = partitionsOf(1000, (key) => key === idle);
  for (let key = 0; key < 1005; key++) partitions.get(key);
  idle = '500';
  const kept = Array.from({ length: 15 }, (_, index) => partitions.get(1005 + index));
  expect([disposed, kept.findIndex(Boolean)]).toEqual([['500'], 5]);
});

it('disposes of every partition', () => {
  const { partitions, disposed } = partitionsOf(10, () => false);
  for (const key of ['a', 'b']) partitions.get(key);
  partitions.dispose();
  expect([disposed.sort(), partitions.all()]).toEqual([['a', 'b'], []]);
});
