import { describe, expect, it, jest } from '@jest/globals';
import { CircuitBreaker, currentCall, Timeout } from 'nestjs-ballast';
import { protect, up } from '../support/protect.js';
import { advance, delay, never, seededRandom, track } from '../support/async.js';

class Service {
  limitMs = 0;

  @CircuitBreaker({ openDuration: '5s' })
  @Timeout({ attempt: { min: 50, max: '5s' } })
  async run(work: () => unknown) {
    this.limitMs = currentCall().remainingMs;
    return work();
  }
}

/** Calls at 20 a second, and returns the share that succeeded. */
async function drive(service: Service, seconds: number, work: () => unknown) {
  const calls = [];
  for (let call = 0; call < seconds * 20; call++) {
    calls.push(track(service.run(work)));
    await advance(50);
  }
  return calls.filter(({ state }) => state !== 'rejected').length / calls.length;
}

describe('a learnt timeout', () => {
  const setUp = () => {
    jest.useFakeTimers();
    const random = seededRandom(5);
    return {
      service: new Service(),
      random,
      taking: (ms: number) => () => delay(ms * (0.5 + random() / 2)),
    };
  };

  it('starts at max, and settles at the percentile times the multiplier', async () => {
    const { service, taking } = setUp();
    await drive(service, 4, taking(200));
    expect(service.limitMs).toBe(5000);
    expect(await drive(service, 10, taking(200))).toBe(1);
    expect(service.limitMs).toBeGreaterThanOrEqual(295);
    expect(service.limitMs).toBeLessThanOrEqual(320);
  });

  it('stays above min, and is not dragged down by quick failures', async () => {
    const { service, taking, random } = setUp();
    await drive(service, 10, taking(2));
    expect(service.limitMs).toBe(50);

    const flaky = new Service();
    await drive(flaky, 20, () =>
      random() < 0.2 ? Promise.reject(new Error('refused')) : delay(200),
    );
    expect(flaky.limitMs).toBeGreaterThanOrEqual(300);
  });

  it('recovers when the dependency becomes three times slower for good', async () => {
    const { service, taking } = setUp();
    await drive(service, 60, taking(200));
    expect(await drive(service, 5, taking(600))).toBeGreaterThan(0.85);
    expect(await drive(service, 30, taking(600))).toBe(1);
    expect(service.limitMs).toBeGreaterThanOrEqual(880);
    expect(service.limitMs).toBeLessThanOrEqual(960);
  });

  it('never passes max, however many attempts hang', async () => {
    const { service, taking, random } = setUp();
    await drive(service, 120, () => (random() < 0.1 ? never() : taking(200)()));
    expect(service.limitMs).toBe(5000);
  });
});

describe('once a short timeout has been learnt', () => {
  async function learnt() {
    const app = await protect({ timeout: { attempt: { min: 50, max: '5s' } } });
    await app.send(up, 1000);
    const limitMs = async () => (await app.send(() => currentCall().remainingMs)).value;
    return { ...app, limitMs };
  }

  it('the third timeout in a row sends it back to max', async () => {
    const { start, limitMs } = await learnt();
    const limitAfter = async (timeouts: number) => {
      for (let call = 0; call < timeouts; call++) start(never);
      await advance(50);
      return limitMs();
    };
    expect([await limitAfter(2), await limitAfter(3)]).toEqual([50, 5000]);
  });

  it('new bounds apply to the next call', async () => {
    const { resilience, limitMs } = await learnt();
    resilience.update('dep', { timeout: { attempt: { min: 80, max: '5s' } } });
    expect(await limitMs()).toBe(80);
  });
});
