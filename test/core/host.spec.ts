import { expect, it, jest } from '@jest/globals';
import { Host } from '../../lib/core/host.js';
import { delay, track } from '../support/async.js';
import { logs } from '../support/logs.js';

it('is idle when the last piece of work ends, and no sooner', async () => {
  const host = new Host();
  await host.idle();
  host.workBegan();
  host.workBegan();
  const idle = track(host.idle());
  const states = [];
  for (let left = 2; left > 0; left--) {
    host.workEnded();
    await delay(0);
    states.push(idle.state);
  }
  expect(states).toEqual(['pending', 'resolved']);
});

it('logs a listener that throws, tells the others, and forgets one that has left', () => {
  const { stop } = new Host();
  const [staying, leaving] = [jest.fn(), jest.fn()];
  stop.add(() => {
    throw new Error('careless');
  });
  stop.add(staying);
  stop.add(leaving)();
  stop.notify(undefined);
  expect([staying.mock.calls.length, leaving.mock.calls.length, stop.size]).toEqual([1, 0, 2]);
  expect(JSON.stringify(logs)).toContain('A listener threw');
});
