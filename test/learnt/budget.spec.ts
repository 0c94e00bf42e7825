import { describe, expect, it } from '@jest/globals';
import { Resilience, Retry } from 'nestjs-ballast';
import { scene, type Scene } from '../support/scenes.js';

const unavailable = () => Object.assign(new Error('busy'), { status: 503 });

function failing({ simulation, dependency }: Scene, isFailure: () => boolean) {
  dependency.call = () =>
    new Promise((resolve, reject) => {
      const fails = isFailure();
      simulation.after(20, () => (fails ? reject(unavailable()) : resolve(0)));
    });
}

const load = ({ dependency, outcomes }: Scene) => dependency.calls.length / outcomes.length;

describe.each([1, 2, 3])('the default budget (seed %i)', (seed) => {
  it.each([Retry, Resilience])(
    'answers 96% when 30% of calls fail, under %p',
    async (decorator) => {
      const one = scene([decorator()], seed);
      failing(one, () => one.simulation.random() < 0.3);
      one.steady(500);
      await one.run(20);
      const answered = 1 - one.failures().length / one.outcomes.length;
      expect(answered).toBeGreaterThanOrEqual(0.96);
    },
  );

  it.each([
    [500, 0, 1.15],
    [500, 5, 1.15],
    [10, 0, 1.25],
  ])(
    'spares a dead dependency at %i calls a second, after %i s of flakiness',
    async (rate, flaky, most) => {
      const one = scene([Retry()], seed);
      failing(one, () => one.simulation.time >= flaky * 1000 || one.simulation.random() < 0.3);
      one.steady(rate);
      await one.run(flaky);
      one.outcomes.length = one.dependency.calls.length = 0;
      await one.run(30);
      expect(load(one)).toBeLessThanOrEqual(most);
    },
  );

  it.each([1.1, 1.3, 2])(
    'does not feed one that refuses because it has %d times its capacity',
    async (times) => {
      const one = scene([Retry()], seed);
      const bucket = { tokens: 0, at: 0 };
      failing(one, () => {
        const { time } = one.simulation;
        bucket.tokens = Math.min(8, bucket.tokens + (time - bucket.at) * 0.3);
        bucket.at = time;
        return bucket.tokens < 1 || (bucket.tokens--, false);
      });
      one.steady(300 * times);
      await one.run(60);
      expect(load(one)).toBeLessThanOrEqual(1.2);
    },
  );
});

it('a quiet method keeps all its attempts, and a burst that fails once is retried whole', async () => {
  const patient = scene([Retry({ attempts: 30, backoff: { delay: 10, factor: 1 } })], 1);
  failing(patient, () => patient.dependency.calls.length < 30);
  patient.every(60_000, 1);
  await patient.run(5);
  const burst = scene([Retry()], 1);
  failing(burst, () => burst.simulation.time === 0);
  burst.every(60_000, 80);
  await burst.run(5);
  expect([patient.goodput(0, 1), burst.goodput(0, 1)]).toEqual([1, 80]);
});

it('a budget with numbers of its own is kept to', async () => {
  const one = scene([Retry({ budget: { percent: 10 } })], 1);
  failing(one, () => one.simulation.random() < 0.3);
  one.steady(500);
  await one.run(20);
  expect(load(one)).toBeLessThanOrEqual(1.125);
});
