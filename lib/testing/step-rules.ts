import assert from 'node:assert/strict';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import {
  CLAIMED,
  done,
  MISMATCH,
  randomHash,
  RECOVERED,
  type Rules,
  RUNNING,
  type Trial,
  UNKNOWN,
} from './trial.js';

const AWKWARD_STEP = '["é 日本 🙂 \' \\n %s $1 ?",1]\t{"v":1} ';

export function checkpoint(
  { store }: Trial,
  claim: IdempotencyClaim,
  ...steps: string[]
): Promise<boolean> {
  if (!store.checkpoint) assert.fail('the store has no `checkpoint` method');
  return store.checkpoint(claim, steps);
}

/** Bids, and gives the steps that came with the key. */
export async function stepsFor(
  trial: Trial,
  recovered: boolean,
  bid = trial.bid(),
): Promise<string[]> {
  const answer = await trial.store.claim(bid);
  assert.ok(answer.state === 'claimed', `the bid was told '${answer.state}'`);
  assert.equal(answer.recovered, recovered);
  return [...(answer.steps ?? [])];
}

export const stepRules: Rules = {
  'gives the steps, exactly and in order, to the owner that takes over': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    assert.equal(await checkpoint(trial, claim, AWKWARD_STEP), true);
    assert.equal(await checkpoint(trial, claim, 'b', 'c'), true);
    await trial.expect(RUNNING);
    await trial.store.renew({ ...claim, leaseMs: 0 });
    await trial.eventually(UNKNOWN, { takeOver: false });
    assert.deepEqual(await stepsFor(trial, true), [AWKWARD_STEP, 'b', 'c']);
  },

  'keeps the steps through a release, for a bid that may not take over too': async (trial) => {
    const first = await trial.expect(CLAIMED);
    await checkpoint(trial, first, 'a');
    await trial.store.release(first);
    const second = trial.bid({ takeOver: false });
    assert.deepEqual(await stepsFor(trial, false, second), ['a']);
    assert.deepEqual(await stepsFor(trial, false, second), ['a']);
    await checkpoint(trial, second, 'b');
    await trial.store.release(second);
    assert.deepEqual(await stepsFor(trial, false), ['a', 'b']);
  },

  'gives a released key with steps to one of many concurrent bids': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await checkpoint(trial, claim, 'a');
    await trial.store.release(claim);
    await trial.race(CLAIMED);
  },

  'keeps the steps from a bid with another fingerprint': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await checkpoint(trial, claim, 'a');
    await trial.store.release(claim);
    await trial.expect(MISMATCH, { fingerprint: randomHash() });
  },

  'takes no step from an owner that was taken over, has released or has finished': async (
    trial,
  ) => {
    const orphan = await trial.orphan();
    const second = await trial.expect(RECOVERED);
    assert.equal(await checkpoint(trial, orphan, 'stale'), false);
    assert.deepEqual(await stepsFor(trial, true, second), []);
    await trial.store.complete(second, '1');
    assert.equal(await checkpoint(trial, second, 'late'), false);
    await trial.expect(done('1'));

    const released = await trial.expect(CLAIMED, { key: randomHash() });
    await checkpoint(trial, released, 'a');
    await trial.store.release(released);
    assert.equal(await checkpoint(trial, released, 'late'), false);
  },

  'forgets the steps when the key expires': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await checkpoint(trial, claim, 'a');
    await trial.store.renew({ ...claim, leaseMs: 0, ttlMs: 1 });
    const next = await trial.eventually(CLAIMED, { takeOver: false });
    assert.deepEqual(await stepsFor(trial, false, next), []);
  },
};
