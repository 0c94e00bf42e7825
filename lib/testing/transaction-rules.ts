import assert from 'node:assert/strict';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import { CLAIMED, done, RECOVERED, type Rules, RUNNING, type Trial } from './trial.js';

function transact(
  { store }: Trial,
  claim: IdempotencyClaim,
  work: () => Promise<string>,
): Promise<boolean> {
  if (!store.transact) assert.fail('the store has no `transact` method');
  return store.transact(claim, work);
}

export const transactionRules: Rules = {
  'commits the record that the work gives, and answers duplicates meanwhile': async (trial) => {
    const committed = await transact(trial, await trial.expect(CLAIMED), async () => {
      await trial.expect(RUNNING);
      return '1';
    });
    assert.equal(committed, true);
    await trial.expect(done('1'));
  },

  'rethrows the error of the work, and keeps the claim for another try': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    const failure = new Error('the work failed');
    await assert.rejects(
      transact(trial, claim, () => Promise.reject(failure)),
      (error) => error === failure,
    );
    await trial.expect(RUNNING);
    assert.equal(await transact(trial, claim, () => Promise.resolve('2')), true);
    await trial.expect(done('2'));
  },

  'does not commit for an owner that was taken over during its work': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    const committed = await transact(trial, claim, async () => {
      await trial.store.renew({ ...claim, leaseMs: 0 });
      await trial.eventually(RECOVERED);
      return '"stale"';
    });
    assert.equal(committed, false);
    await trial.expect(RUNNING);
  },

  'never commits twice for one claim': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await transact(trial, claim, () => Promise.resolve('1'));
    assert.equal(await transact(trial, claim, () => Promise.resolve('2')), false);
    await trial.expect(done('1'));
  },
};
