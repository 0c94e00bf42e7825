import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { cases, timeLimitMs } from './cases.js';
import { play } from './play.js';
import { scenarios } from './scenario.js';

it(
  'keeps every invariant, whatever the stacks, the nesting and the schedule',
  async () => {
    const seen = new Set<string>();
    await fc.assert(
      fc.asyncProperty(scenarios, async (scenario) => {
        const { subject, calls } = await play(scenario);
        for (const { type } of subject.events) seen.add(type);
        for (const { method, outcome } of calls) seen.add(`${method.form} ${outcome?.is}`);
      }),
      {
        ...cases(400),
        interruptAfterTimeLimit: timeLimitMs - 10_000,
        markInterruptAsFailure: true,
      },
    );

    // Scenarios that reached none of this would pass for nothing.
    const expected = [
      ...['timeout', 'fallback', 'rate-limited', 'hedge', 'hedge-withheld', 'coalesced'],
      ...['retry', 'retry-withheld', 'retry-exhausted', 'bulkhead-rejected', 'bulkhead-reclaimed'],
      ...['circuit-open', 'circuit-half-open', 'circuit-closed', 'circuit-rejected'],
      ...['idempotent-replay', 'idempotent-recovered', 'observable unsubscribed'],
      ...['promise', 'observable', 'compose'].flatMap((form) => [
        `${form} success`,
        `${form} error`,
      ]),
    ];
    expect(expected.filter((happening) => !seen.has(happening))).toEqual([]);
  },
  timeLimitMs,
);
