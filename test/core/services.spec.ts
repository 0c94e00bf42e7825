import { expect, it, jest } from '@jest/globals';
import { ApplicationServices } from '../../lib/context/services.js';
import { delay, track } from '../support/async.js';
import { logged } from '../support/logs.js';

it('is idle when the last piece of work ends, and no sooner', async () => {
  const services = new ApplicationServices();
  await services.idle();
  services.workBegan();
  services.workBegan();
  const idle = track(services.idle());
  const states = [];
  for (let left = 2; left > 0; left--) {
    services.workEnded();
    await delay(0);
    states.push(idle.state);
  }
  expect(states).toEqual(['pending', 'resolved']);
});

it('logs a listener that throws, tells the others, and forgets one that has left', () => {
  const { stop } = new ApplicationServices();
  const [staying, leaving] = [jest.fn(), jest.fn()];
  stop.add(() => {
    throw new Error('careless');
  });
  stop.add(staying);
  stop.add(leaving)();
  stop.notify(undefined);
  expect([staying.mock.calls.length, leaving.mock.calls.length, stop.size]).toEqual([1, 0, 2]);
  expect(logged(/A listener threw/)).toHaveLength(1);
});
