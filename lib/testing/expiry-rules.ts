import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import {
  CLAIMED,
  done,
  LONG_MS,
  randomHash,
  RECOVERED,
  type Rules,
  RUNNING,
  UNKNOWN,
} from './trial.js';

const CENTURY_MS = 100 * 365 * 24 * 3600_000;
/** Long enough for whatever was given 1 ms to have run out. */
const PAUSE_MS = 50;

// A slow machine fails none of these: each waits for what must happen, or has minutes to spare.
export const expiryRules: Rules = {
  'gives a lapsed key only to a bid that may take over': async (trial) => {
    await trial.orphan();
    await trial.expect(UNKNOWN, { takeOver: false });
    await trial.expect(RECOVERED);
    await trial.expect(RUNNING);
  },

  "judges a lease by its owner's terms, not the next bid's": async (trial) => {
    await trial.expect(CLAIMED, { ttlMs: 1 });
    await delay(PAUSE_MS);
    await trial.expect(RUNNING, { leaseMs: 1, ttlMs: 10 * LONG_MS });
  },

  'lets an owner renew a lapsed lease that nobody took': async (trial) => {
    const claim = await trial.orphan();
    assert.equal(await trial.store.renew({ ...claim, leaseMs: LONG_MS }), true);
    await trial.expect(RUNNING);
  },

  'lets an owner complete a lapsed claim that nobody took': async (trial) => {
    assert.equal(await trial.store.complete(await trial.orphan(), '1'), true);
    await delay(PAUSE_MS);
    await trial.expect(done('1'));
  },

  'starts the lease afresh when its claim is sent again': async (trial) => {
    await trial.expect(CLAIMED, { ...(await trial.orphan()), leaseMs: LONG_MS });
    await trial.expect(RUNNING);
  },

  'leaves the outcome unknown after a renewal for 0 ms': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    assert.equal(await trial.store.renew({ ...claim, leaseMs: 0 }), true);
    await trial.eventually(UNKNOWN, { takeOver: false });
  },

  'keeps a renewed claim past the time when it would have been forgotten': async (trial) => {
    for (let leaseMs = 100; leaseMs < 4000; leaseMs *= 3) {
      const claim = await trial.expect(CLAIMED, { key: randomHash(), leaseMs, ttlMs: 1 });
      if (!(await trial.store.renew({ ...claim, leaseMs: LONG_MS }))) continue;
      await delay(leaseMs + PAUSE_MS);
      await trial.expect(RUNNING, { key: claim.key });
      return;
    }
    assert.fail('no renewal was accepted');
  },

  'forgets a claim without a result a ttl after its lease': async (trial) => {
    const claim = await trial.expect(CLAIMED, { leaseMs: 1, ttlMs: 20 });
    await trial.eventually(CLAIMED, { takeOver: false, fingerprint: randomHash() });
    assert.equal(await trial.store.complete(claim, '1'), false);
  },

  'forgets a result after its ttl, however long the lease': async (trial) => {
    await trial.store.complete(await trial.expect(CLAIMED, { ttlMs: 20 }), '1');
    await trial.eventually(CLAIMED);
    await trial.expect(RUNNING);
  },

  'does not let a late renewal shorten the life of a result': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await trial.store.complete(claim, '1');
    await trial.store.renew({ ...claim, leaseMs: 0, ttlMs: 1 });
    await delay(PAUSE_MS);
    await trial.expect(done('1'));
  },

  'takes a ttl of a hundred years': async (trial) => {
    const claim = await trial.expect(CLAIMED, { ttlMs: CENTURY_MS });
    await trial.expect(RUNNING);
    await trial.store.complete(claim, '1');
    await delay(PAUSE_MS);
    await trial.expect(done('1'));
  },
};
