import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';
import { guarded } from '../../util/objects.js';
import type { ClaimResult, IdempotencyClaim, IdempotencyStore } from './idempotency-store.js';
import { readLabel } from './label.js';

const ALGORITHM = 'aes-256-gcm';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** A release that knows only version 1 refuses this, and does not run the method again. */
const OPENING = '{"v":2,"sealed":"';
const CLOSING = '"}';

type Purpose = 'record' | 'step' | 'label';

export function isSealed(text: string): boolean {
  return text.startsWith(OPENING);
}

/** Seals text for one place in a store, so that it opens nowhere else. */
class Cipher {
  constructor(private readonly secrets: readonly [Buffer, ...Buffer[]]) {}

  seal(key: string, purpose: Purpose, text: string): string {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(ALGORITHM, this.secrets[0], nonce).setAAD(placeOf(key, purpose));
    const parts = [nonce, cipher.update(text), cipher.final(), cipher.getAuthTag()];
    return OPENING + Buffer.concat(parts).toString('base64') + CLOSING;
  }

  /** Plain text comes back as it is, and so does what no secret opens, for its reader to refuse. */
  open(key: string, purpose: Purpose, text: string): string {
    if (!isSealed(text)) return text;
    const bytes = Buffer.from(text.slice(OPENING.length, -CLOSING.length), 'base64');
    for (const secret of this.secrets) {
      const plain = guarded(() => {
        const nonce = bytes.subarray(0, NONCE_BYTES);
        const decipher = createDecipheriv(ALGORITHM, secret, nonce, { authTagLength: TAG_BYTES })
          .setAAD(placeOf(key, purpose))
          .setAuthTag(bytes.subarray(-TAG_BYTES));
        const sealed = bytes.subarray(NONCE_BYTES, -TAG_BYTES);
        return Buffer.concat([decipher.update(sealed), decipher.final()]).toString();
      });
      if (plain !== undefined) return plain;
    }
    return text;
  }
}

function placeOf(key: string, purpose: Purpose): Buffer {
  return Buffer.from(`${purpose} ${key}`);
}

function mapDetails(label: string, change: (details: string) => string): string {
  const { head, details } = readLabel(label);
  return details === undefined ? label : `${head} ${change(details)}`;
}

/** The same store, with its records, steps and the details of its labels encrypted. */
export function encrypted(
  store: IdempotencyStore,
  secrets: readonly [Buffer, ...Buffer[]],
): IdempotencyStore {
  const cipher = new Cipher(secrets);
  const bid = (claim: IdempotencyClaim): IdempotencyClaim =>
    claim.label
      ? { ...claim, label: mapDetails(claim.label, (it) => cipher.seal(claim.key, 'label', it)) }
      : claim;
  const seal = ({ key }: IdempotencyClaim, record: string): string =>
    cipher.seal(key, 'record', record);
  const openSteps = (key: string, steps: readonly string[]): string[] =>
    steps.map((step) => cipher.open(key, 'step', step));
  const openAnswer = (key: string, answer: ClaimResult): ClaimResult => {
    if (answer.state === 'done')
      return { ...answer, record: cipher.open(key, 'record', answer.record) };
    return answer.state === 'claimed' && answer.steps
      ? { ...answer, steps: openSteps(key, answer.steps) }
      : answer;
  };
  const transact = store.transact?.bind(store);
  const checkpoint = store.checkpoint?.bind(store);
  const inspect = store.inspect?.bind(store);
  const overrule = store.overrule?.bind(store);

  return {
    claim: async (claim) => openAnswer(claim.key, await store.claim(bid(claim))),
    renew: (claim) => store.renew(claim),
    complete: (claim, record) => store.complete(claim, seal(claim, record)),
    release: (claim) => store.release(claim),
    verify: store.verify?.bind(store),
    find: store.find?.bind(store),
    transact: transact && ((claim, work) => transact(claim, async () => seal(claim, await work()))),
    checkpoint:
      checkpoint &&
      ((claim, steps) =>
        checkpoint(
          claim,
          steps.map((step) => cipher.seal(claim.key, 'step', step)),
        )),
    overrule:
      overrule &&
      ((claim, seenOwner, record) => overrule(claim, seenOwner, record && seal(claim, record))),
    inspect:
      inspect &&
      (async (key) => {
        const found = await inspect(key);
        return (
          found && {
            ...found,
            label: mapDetails(found.label, (it) => cipher.open(key, 'label', it)),
            steps: openSteps(key, found.steps),
            record: found.record && cipher.open(key, 'record', found.record),
          }
        );
      }),
  };
}
