import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it, jest } from '@jest/globals';
import { TimerList } from '../../lib/support/time/timer-list.js';

it.each([true, false])('holds the process open only while it has entries, if %s', async (holds) => {
  const timers = jest.spyOn(globalThis, 'setTimeout');
  const list = new TimerList(60_000, holds ? undefined : false);
  const start = () => list.start(performance.now(), () => undefined);
  const [first, second] = [start(), start()];
  const timer = timers.mock.results[0].value as NodeJS.Timeout;
  const seen = [timer.hasRef()];
  for (const step of [() => list.stop(first), () => list.stop(second), start]) {
    step();
    await nextTurn();
    seen.push(timer.hasRef());
  }
  clearTimeout(timer);
  expect(seen).toEqual([holds, holds, false, holds]);
});
