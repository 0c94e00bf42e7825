import assert from 'node:assert/strict';
import {
  CLAIMED,
  done,
  MISMATCH,
  randomHash,
  RECOVERED,
  type Rules,
  RUNNING,
  UNKNOWN,
} from './trial.js';

/** Spacing, key order and escapes must survive, so a JSON column will not do. */
const AWKWARD_RECORD = '{"z": "é 日本 🙂 \' \\" \\\\ \\u0000 %s $1 ?",\n "a":1.0} ';

export const claimRules: Rules = {
  'gives a free key to the first bid, and tells the next that it runs': async (trial) => {
    await trial.expect(CLAIMED, { takeOver: false });
    await trial.expect(RUNNING);
    await trial.expect(RUNNING, { takeOver: false });
  },

  'keeps keys apart that differ in one digit': async (trial) => {
    const stem = randomHash().slice(1);
    for (const key of [`${stem}a`, `${stem}b`]) await trial.expect(CLAIMED, { key });
  },

  'gives a free key to one of many concurrent bids': async (trial) => {
    for (let round = 0; round < 5; round++) await trial.race(CLAIMED, { key: randomHash() });
  },

  'gives a lapsed key to one of many concurrent bids': async (trial) => {
    await trial.orphan();
    await trial.race(RECOVERED);
  },

  'answers a claim that is sent twice as it did the first time': async (trial) => {
    await trial.expect(CLAIMED, await trial.expect(CLAIMED));
  },

  'answers a takeover that is sent twice as it did the first time': async (trial) => {
    await trial.orphan();
    await trial.expect(RECOVERED, await trial.expect(RECOVERED));
  },

  'gives back a record exactly, to its owner too': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    assert.equal(await trial.store.complete(claim, AWKWARD_RECORD), true);
    await trial.expect(done(AWKWARD_RECORD));
    await trial.expect(done(AWKWARD_RECORD), claim);
  },

  'keeps a record of a megabyte': async (trial) => {
    const record = JSON.stringify('x'.repeat(2 ** 20));
    await trial.store.complete(await trial.expect(CLAIMED), record);
    const answer = await trial.store.claim(trial.bid());
    assert.ok(answer.state === 'done' && answer.record === record, 'the record was not kept whole');
  },

  'lets the owner replace its record': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    for (const record of ['1', '1', '2']) {
      assert.equal(await trial.store.complete(claim, record), true);
    }
    await trial.expect(done('2'));
  },

  'refuses another fingerprint, whether running, lapsed or done': async (trial) => {
    const other = { fingerprint: randomHash() };
    await trial.orphan();
    await trial.expect(MISMATCH, other);
    const claim = await trial.expect(RECOVERED);
    await trial.expect(MISMATCH, other);
    await trial.store.complete(claim, '1');
    await trial.expect(MISMATCH, other);
    await trial.expect(done('1'));
  },

  'matches an empty fingerprint with any': async (trial) => {
    await trial.expect(CLAIMED);
    await trial.expect(RUNNING, { fingerprint: '' });
    const { key } = await trial.expect(CLAIMED, { key: randomHash(), fingerprint: '' });
    await trial.expect(RUNNING, { key });
  },

  'frees a released key, for any fingerprint': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await trial.store.release(claim);
    await trial.store.release(claim);
    await trial.expect(CLAIMED, { fingerprint: randomHash(), takeOver: false });
  },

  'leaves the outcome unknown when a takeover is released': async (trial) => {
    await trial.orphan();
    const claim = await trial.expect(RECOVERED);
    await trial.store.renew(claim);
    await trial.store.release(claim);
    await trial.eventually(UNKNOWN, { takeOver: false });
    await trial.expect(RECOVERED);
  },

  'keeps a record through a late release or renewal': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    await trial.store.complete(claim, '1');
    await trial.store.release(claim);
    assert.equal(await trial.store.renew(claim), true);
    await trial.expect(done('1'));
  },

  'writes nothing for a key that nobody has claimed': async (trial) => {
    assert.equal(await trial.store.renew(trial.bid()), false);
    assert.equal(await trial.store.complete(trial.bid(), '1'), false);
    await trial.store.release(trial.bid());
    await trial.expect(CLAIMED);
  },

  'ignores every write of an owner that was taken over': async (trial) => {
    const { store } = trial;
    const stale = await trial.orphan();
    const current = await trial.expect(RECOVERED);
    assert.equal(await store.renew({ ...stale, leaseMs: 0 }), false);
    assert.equal(await store.complete(stale, '"stale"'), false);
    await store.release(stale);
    await trial.expect(RUNNING, stale);
    assert.equal(await store.complete(current, '"current"'), true);
    assert.equal(await store.complete(stale, '"stale"'), false);
    await trial.expect(done('"current"'));
  },
};
