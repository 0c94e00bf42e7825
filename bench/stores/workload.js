import { randomBytes, randomUUID } from 'node:crypto';

export const RESULT = { id: randomUUID(), amount: 1999, currency: 'EUR', status: 'captured' };
export const RECORD = JSON.stringify({ v: 1, kind: 'value', content: RESULT });

const TERMS = { fingerprint: 'f'.repeat(64), leaseMs: 30_000, ttlMs: 86_400_000, takeOver: true };

export const newKey = () => randomBytes(32).toString('hex');
export const bidFor = (key) => ({ key, owner: randomUUID(), ...TERMS });
export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** A first call and a replay, which fail unless the store answers as it should. */
export function callsOf(store) {
  return {
    async first(bid) {
      const { state } = await store.claim(bid);
      if (state !== 'claimed' || !(await store.complete(bid, RECORD))) throw new Error('Not saved');
    },
    async replay(bid) {
      if ((await store.claim(bid)).state !== 'done') throw new Error('Not replayed');
    },
  };
}
