import { execFile } from 'node:child_process';
import { describe, expect, it } from '@jest/globals';
import { judgeSteps, violationOf } from '../../bench/crash-proof/verdict.js';
import { describePostgres } from '../support/postgres.js';
import { describeRedis } from '../support/redis.js';

const KEYS = 200;
const PATIENCE_MS = 180_000;

/** The workers run the built package: `npm run build` first. */
function prove(mode: string, keys = KEYS): Promise<any> {
  const size = ['--keys', `${keys}`, '--faults', '4', '--workers', '2', '--seed', '7'];
  return new Promise((resolve, reject) => {
    const args = ['bench/crash-proof/run.js', mode, ...size, '--json'];
    execFile(process.execPath, args, { timeout: PATIENCE_MS }, (error, output) => {
      if (output) resolve({ ...JSON.parse(output)[mode], exitCode: error?.code ?? 0 });
      else reject(error);
    });
  });
}

async function proveUnderEveryFault(mode: string) {
  const result = await prove(mode);
  expect(result).toMatchObject({ violations: [], exitCode: 0, keys: KEYS });
  expect(result).toMatchObject({ kills: 1, freezes: 1, restarts: 1 });
  expect(result.lostReplies).toBeGreaterThan(0);
  return result;
}

function runsNoFinishedStepTwice(mode: string) {
  it(
    'runs no finished step twice',
    async () => {
      const { never, stepRuns, stepsRerun } = await proveUnderEveryFault(mode);
      expect([never, stepRuns - stepsRerun]).toEqual([0, 3 * KEYS]);
    },
    PATIENCE_MS,
  );
}

describePostgres('through crashes, PostgreSQL', () => {
  runsNoFinishedStepTwice('postgres-steps');

  it(
    'shows exactly one effect a key in transactional mode',
    async () => {
      const { once, runs } = await proveUnderEveryFault('postgres-transactional');
      expect(once).toBe(KEYS);
      expect(runs).toBeGreaterThan(KEYS);
    },
    PATIENCE_MS,
  );

  it(
    "shows at most one under onUnknown: 'refuse'",
    async () => {
      const { repeated, never, refused } = await proveUnderEveryFault('postgres-refuse');
      expect(repeated).toBe(0);
      expect(never).toBeLessThanOrEqual(refused);
    },
    PATIENCE_MS,
  );
});

describeRedis('through crashes, Redis', () => {
  runsNoFinishedStepTwice('redis-steps');

  it(
    'repeats an effect only in a run marked recovered',
    async () => {
      const { never, repeated, recoveredRuns } = await proveUnderEveryFault('redis-rerun');
      expect(never).toBe(0);
      expect(repeated).toBeLessThanOrEqual(recoveredRuns);
    },
    PATIENCE_MS,
  );
});

describe('the proof', () => {
  it(
    'fails for workers that share no store',
    async () => {
      const { violations, exitCode } = await prove('memory', 20);
      expect(violations[0]).toMatch('2 effects that no recovery explains');
      expect(exitCode).toBe(1);
    },
    PATIENCE_MS,
  );

  const [run, finish] = [{ recovered: true }, { finished: true, id: 'a' }];

  it.each([
    [[run, finish, run], 'after it had finished'],
    [[{}, {}], 'in silence'],
    [[run, finish, { ...finish, id: 'b' }], 'two results'],
  ])('objects to the steps %j', (lines, objection) => {
    expect(judgeSteps(lines).violations).toEqual([expect.stringMatching(objection)]);
  });

  const [first, rerun] = [{ id: 'a' }, { id: 'b', recovered: true }];
  const replayOf = ({ id }) => ({ status: 201, id, replayed: true });
  const refusal = { status: 409, code: 'IDEMPOTENCY_OUTCOME_UNKNOWN' };

  it.each([
    [{ onUnknown: 'rerun', transactional: true }, [first, rerun], [], '2 effects'],
    [{ onUnknown: 'refuse' }, [first, rerun], [], '2 effects'],
    [{ onUnknown: 'rerun' }, [], [replayOf(first)], 'names no effect'],
    [{ onUnknown: 'rerun' }, [], [refusal], 'OUTCOME_UNKNOWN'],
    [{ onUnknown: 'rerun' }, [first, rerun], [first, rerun].map(replayOf), 'replays that differ'],
  ])('objects under %j to %j and %j', (mode, effects, answers, objection) => {
    expect(violationOf(mode, effects, answers)).toMatch(objection);
  });
});
