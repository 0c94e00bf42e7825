import assert from 'node:assert/strict';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import { searchable, type SearchableStore } from '../policies/idempotency/support/searchable.js';
import { checkpoint, stepsFor } from './step-rules.js';
import {
  CLAIMED,
  done,
  LONG_MS,
  MISMATCH,
  randomHash,
  type Rules,
  RUNNING,
  type Trial,
  UNKNOWN,
} from './trial.js';

const storeOf = ({ store }: Trial): SearchableStore => searchable(store, 'The store contract');

async function inspect(trial: Trial, { key }: IdempotencyClaim): Promise<unknown[]> {
  const found = await storeOf(trial).inspect(key);
  return found ? [found.state, found.label, [...found.steps], found.record] : [];
}

async function lapse(trial: Trial, claim: IdempotencyClaim): Promise<void> {
  await trial.store.renew({ ...claim, leaseMs: 0 });
  await trial.eventually(UNKNOWN, { key: claim.key, takeOver: false });
}

export const supportRules: Rules = {
  'shows a key in each of its states': async (trial) => {
    const label = 'tag 1 2 {"key":"é 🙂 \\n"}';
    assert.deepEqual(await inspect(trial, trial.bid()), []);
    const first = await trial.expect(CLAIMED, { label });
    await checkpoint(trial, first, 'a');
    assert.deepEqual(await inspect(trial, first), ['running', label, ['a'], undefined]);
    await trial.store.release(first);
    assert.deepEqual(await inspect(trial, first), ['failed', label, ['a'], undefined]);
    const second = await trial.expect(CLAIMED, { label: 'second' });
    await lapse(trial, second);
    assert.deepEqual(await inspect(trial, first), ['unknown', 'second', ['a'], undefined]);
    await trial.store.complete({ ...second, label: 'last' }, '1\n2');
    assert.deepEqual(await inspect(trial, first), ['done', 'last', [], '1\n2']);

    const { owner, expiresInMs = 0 } = (await storeOf(trial).inspect(first.key)) ?? {};
    assert.equal(owner, second.owner);
    assert.ok(expiresInMs > LONG_MS / 2 && expiresInMs <= LONG_MS, 'its lifetime is not its ttl');
  },

  'finds keys by a tag in the first word of their label, and by their state': async (trial) => {
    const tag = randomHash().slice(0, 16);
    const claim = (label: string): Promise<IdempotencyClaim> =>
      trial.expect(CLAIMED, { key: randomHash(), label });
    const [running, lapsed, finished] = await Promise.all([
      claim(tag),
      claim(`x,${tag} y`),
      claim(tag),
    ]);
    await lapse(trial, lapsed);
    await lapse(trial, await claim(`other ${tag}`));
    await trial.store.complete(finished, '1');
    const find = async (state?: 'unknown'): Promise<string[]> => {
      const keys = new Set<string>();
      for await (const key of storeOf(trial).find(tag, state)) keys.add(key);
      return [...keys].sort();
    };
    assert.deepEqual(await find(), [running.key, lapsed.key, finished.key].sort());
    assert.deepEqual(await find('unknown'), [lapsed.key]);
  },

  'overrules neither a live claim nor an owner other than the one that was seen': async (trial) => {
    const claim = await trial.expect(CLAIMED);
    for (const record of ['1', undefined]) {
      assert.equal(await storeOf(trial).overrule(trial.bid(), claim.owner, record), false);
    }
    await trial.expect(RUNNING);
    await lapse(trial, claim);
    for (const record of ['1', undefined]) {
      assert.equal(await storeOf(trial).overrule(trial.bid(), 'another', record), false);
    }
    await trial.expect(UNKNOWN, { takeOver: false });
  },

  'gives a lapsed key a record that its old owner cannot replace': async (trial) => {
    const orphan = await trial.orphan();
    assert.equal(
      await storeOf(trial).overrule(trial.bid({ fingerprint: '' }), orphan.owner, '1'),
      true,
    );
    assert.equal(await trial.store.complete(orphan, '"late"'), false);
    await trial.expect(done('1'));
    await trial.expect(MISMATCH, { fingerprint: randomHash() });
  },

  'replaces a record': async (trial) => {
    const claim = await trial.expect(CLAIMED, { label: 'tag' });
    await trial.store.complete(claim, '"private"');
    assert.equal(await storeOf(trial).overrule(trial.bid(), claim.owner, '0'), true);
    assert.deepEqual(await inspect(trial, claim), ['done', '', [], '0']);
  },

  'frees a lapsed key, and keeps its steps': async (trial) => {
    assert.equal(await storeOf(trial).overrule(trial.bid(), (await trial.orphan()).owner), true);
    const claim = await trial.expect(CLAIMED, { takeOver: false });
    await checkpoint(trial, claim, 'a');
    await lapse(trial, claim);
    assert.equal(await storeOf(trial).overrule(trial.bid(), claim.owner), true);
    assert.deepEqual(await stepsFor(trial, false, trial.bid({ takeOver: false })), ['a']);
  },
};
