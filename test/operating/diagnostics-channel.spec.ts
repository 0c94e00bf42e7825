import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { expect, it, jest } from '@jest/globals';
import { bootService } from '../support/app.js';
import { delay } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';

const boom = () => {
  throw new Error('boom');
};

it.each([
  ['throws', boom],
  ['rejects', async () => boom()],
])('logs a diagnostics_channel subscriber that %s, and serves the next', async (_, faulty) => {
  const { resilience } = await bootService(class {}, {
    presets: { pay: { circuitBreaker: true } },
  });
  const next = jest.fn();
  for (const listener of [faulty, next]) {
    subscribe('nestjs-ballast', listener);
    afterTest(() => unsubscribe('nestjs-ballast', listener));
  }
  resilience.circuitBreaker('pay').trip();
  await delay(0);
  expect(next.mock.calls).toEqual([
    [{ type: 'circuit-open', policy: 'pay', reason: 'manual' }, 'nestjs-ballast'],
  ]);
  expect(logged(/listener threw: "boom"/)).toHaveLength(1);
});
