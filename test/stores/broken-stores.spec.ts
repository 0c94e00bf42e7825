import { expect, it } from '@jest/globals';
import { type IdempotencyStore, MemoryIdempotencyStore } from 'nestjs-ballast';
import { idempotencyStoreContract } from 'nestjs-ballast/testing';

type Fault = (sound: Required<IdempotencyStore>) => Partial<IdempotencyStore>;

/** A store that keeps the contract, with some of its methods replaced. */
function storeWith(fault: Fault) {
  const memory = new MemoryIdempotencyStore();
  const sound: Required<IdempotencyStore> = {
    claim: (claim) => memory.claim(claim),
    renew: (claim) => memory.renew(claim),
    complete: (claim, record) => memory.complete(claim, record),
    release: (claim) => memory.release(claim),
    async transact(claim, work) {
      const record = await work();
      return (await memory.claim(claim)).state === 'claimed' && memory.complete(claim, record);
    },
  };
  return { ...sound, ...fault(sound) };
}

const casesFor = (fault: Fault) =>
  idempotencyStoreContract(() => storeWith(fault), { transactional: true });

const claimsWith =
  (terms: (claim) => object): Fault =>
  (sound) => ({
    claim: (claim) => sound.claim({ ...claim, ...terms(claim) }),
  });

const ignoresOwnerIn =
  (method: 'renew' | 'complete' | 'release'): Fault =>
  (sound) => {
    let owner = '';
    return {
      async claim(claim) {
        const answer = await sound.claim(claim);
        if (answer.state === 'claimed') owner = claim.owner;
        return answer;
      },
      [method]: (claim, record) => sound[method]({ ...claim, owner }, record),
    };
  };

const readsThenWrites: Fault = (sound) => {
  const taken = new Set<string>();
  return {
    async claim(claim) {
      const wasFree = !taken.has(claim.key);
      const answer = await sound.claim(claim);
      taken.add(claim.key);
      return wasFree ? { state: 'claimed', recovered: false } : answer;
    },
  };
};

const savesWith =
  (change: (record: string) => string): Fault =>
  (sound) => ({
    complete: (claim, record) => sound.complete(claim, change(record)),
  });

it('passes the store that the broken ones are made from', async () => {
  const outcomes = await Promise.allSettled(casesFor(() => ({})).map(({ run }) => run()));
  expect(outcomes.filter(({ status }) => status === 'rejected')).toEqual([]);
  expect(outcomes.length).toBeGreaterThan(30);
});

it.each<[string, Fault, string]>([
  ['reads, then writes', readsThenWrites, 'free key to one of many'],
  ['cuts keys short', claimsWith(({ key }) => ({ key: key.slice(0, 32) })), 'keys apart'],
  ['ignores fingerprints', claimsWith(() => ({ fingerprint: '' })), 'another fingerprint'],
  ['always takes over', claimsWith(() => ({ takeOver: true })), 'may take over'],
  ['forgets a lapsed claim', claimsWith(() => ({ ttlMs: 0 })), 'may take over'],
  [
    'does not know its owner',
    claimsWith(() => ({ owner: `${Math.random()}` })),
    'claim that is sent twice',
  ],
  ['lets a stale owner renew', ignoresOwnerIn('renew'), 'every write'],
  ['lets a stale owner complete', ignoresOwnerIn('complete'), 'every write'],
  ['lets a stale owner release', ignoresOwnerIn('release'), 'every write'],
  ['only pretends to renew', () => ({ renew: async () => true }), 'keeps a renewed claim'],
  ['never releases', () => ({ release: async () => undefined }), 'frees a released key'],
  ['reformats JSON', savesWith((record) => JSON.stringify(JSON.parse(record))), 'exactly'],
  ['cuts records at 64 KB', savesWith((record) => record.slice(0, 65_535)), 'megabyte'],
  [
    'overflows on a long ttl',
    (sound) => ({
      complete: (claim, record) =>
        sound.complete({ ...claim, ttlMs: claim.ttlMs > 2 ** 31 ? 1 : claim.ttlMs }, record),
    }),
    'hundred years',
  ],
  [
    'commits without the claim',
    (sound) => ({ transact: (claim, work) => sound.transact(claim, work).then(() => true) }),
    'taken over during its work',
  ],
  [
    'commits twice',
    (sound) => ({ transact: async (claim, work) => sound.complete(claim, await work()) }),
    'never commits twice',
  ],
  ['has no transactions', () => ({ transact: undefined }), 'commits the record'],
])('catches a store that %s', async (_, fault, rule) => {
  const [found] = casesFor(fault).filter(({ name }) => name.includes(rule));
  await expect(found!.run()).rejects.toMatchObject({ code: 'ERR_ASSERTION' });
});

it('asks for a function that makes the store', () => {
  expect(() => idempotencyStoreContract(new MemoryIdempotencyStore() as never)).toThrow(
    /idempotencyStoreContract: its argument must be a function/,
  );
});
