import { runInThisContext } from 'node:vm';
import { seededRandom } from '../support/async.js';
import { cleanUp } from '../support/cleanup.js';
import { logs } from '../support/logs.js';
import { Clock } from './clock.js';
import { Referee } from './referee.js';
import type { Scenario, Step } from './scenario.js';
import { buildSubject } from './subject.js';
import { World } from './world.js';

// Jest gives tests a copy of `process`, which hears of no rejection.
const realProcess: NodeJS.Process = runInThisContext('process');

/** Longer than any chain of waits in a scenario, and shorter than the hour of `reclaimAfter`. */
const WIND_DOWN_MS = 300_000;

async function take(step: Step, world: World, advance: (ms: number) => Promise<void>) {
  if ('afterMicrotasks' in step) {
    for (let turn = 0; turn < step.afterMicrotasks; turn++) await undefined;
  }
  const nth = <T>(all: T[]): T | undefined => all['nth' in step ? step.nth % all.length : 0];
  switch (step.kind) {
    case 'call':
      for (let time = 0; time < step.times; time++) void world.call(step.plan);
      return;
    case 'wait':
      return advance(step.ms);
    case 'abort':
      return world.abort(step.signal);
    case 'unsubscribe':
      return nth(world.calls.filter((call) => call.unsubscribe && !call.outcome))?.unsubscribe?.();
    case 'end a hang':
      return nth(world.runs.filter((run) => run.endHang))?.endHang?.(step.fails);
    case 'steer':
      return world.subject.breaker(step.state)[step.action]();
  }
}

/** Runs a scenario to its end, and throws the first invariant that it breaks. */
export async function play(scenario: Scenario) {
  const clock = new Clock(scenario.announcedClock);
  const world = new World(scenario, clock);
  const { random } = Math;
  const unhandled: unknown[] = [];
  const onUnhandled = (error: unknown) => unhandled.push(error);
  realProcess.on('unhandledRejection', onUnhandled);
  try {
    world.subject = await buildSubject(scenario, world);
    Math.random = seededRandom(scenario.jitterSeed);
    const referee = new Referee(world);
    const advance = (ms: number) =>
      clock.advance(ms, async () => {
        await referee.atRest();
        const isBusy =
          world.calls.some((call) => !call.outcome) || world.runs.some((run) => run.live);
        if (!isBusy && scenario.storeLatencyMs === 0) await referee.whenIdle();
        if (referee.violations.length > 0) throw new Error(referee.violations[0]);
      });

    for (const step of scenario.steps) await take(step, world, advance);
    await advance(500);
    world.hangsEnd = true;
    for (const run of world.runs) run.endHang?.(false);
    await advance(WIND_DOWN_MS);
    await referee.atEnd();
    referee.require(unhandled.length === 0, 'unhandled rejection', String(unhandled[0]));
    if (referee.violations.length > 0) throw new Error(referee.violations[0]);
    return world;
  } finally {
    realProcess.off('unhandledRejection', onUnhandled);
    Math.random = random;
    clock.uninstall();
    logs.length = 0;
    await cleanUp();
  }
}
