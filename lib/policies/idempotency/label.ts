import { type Call, requestOf } from '../../contract/index.js';
import { scopeOf } from '../../identity/credentials.js';
import { digest } from '../../support/values/digest.js';
import { fingerprintOf } from '../../support/values/fingerprint.js';
import { readable } from '../../support/values/readable.js';
import { guarded } from '../../util/objects.js';
import type { IdempotentSettings } from './idempotency.options.js';
import type { KeyParts } from './identify.js';

/*
 * A label is `<tags> <startedAt> <ttlMs>[ <details>]`, which is a stored format. The tags are hashes
 * that a store can search. The details name the key for support, and go once it has a result.
 */

const LABEL = /^(\S+ (\d+) (\d+))(?: (.*))?$/s;
/** A longer key or scope is left out, and its `id` stands for it. */
const MAX_DETAIL_LENGTH = 255;

export type Details = Partial<Record<keyof KeyParts, string>>;

export function nameTag(name: string): string {
  return `n${digest(name).slice(0, 16)}`;
}

export function subjectTag(scope: unknown, tenant: string | undefined): string {
  return `s${fingerprintOf([scope, tenant ?? null], readable).slice(0, 24)}`;
}

/** Makes the label of each call of one method. */
export function labeller({
  name,
  scope,
  ttl,
}: IdempotentSettings): (call: Call, parts: KeyParts) => string {
  const ownTag = nameTag(name);
  return (call, parts) => {
    // A provider's key has no scope, but its result belongs to the user whose request made it.
    const inbound = requestOf(call);
    const user = parts.scope ?? guarded(() => inbound && scopeOf(inbound, scope));
    const subject = user === undefined ? undefined : guarded(() => subjectTag(user, parts.tenant));
    const details = Object.entries(parts).filter(
      ([, value]) => typeof value === 'string' && value.length <= MAX_DETAIL_LENGTH,
    );
    const tags = subject ? `${ownTag},${subject}` : ownTag;
    return `${tags} ${Date.now()} ${Math.ceil(ttl)} ${JSON.stringify(Object.fromEntries(details))}`;
  };
}

export function readLabel(label = ''): {
  head: string;
  startedAt?: number;
  ttlMs?: number;
  details?: string;
} {
  const [, head, startedAt, ttlMs, details] = LABEL.exec(label) ?? [];
  return head
    ? { head, startedAt: Number(startedAt), ttlMs: Number(ttlMs), details }
    : { head: '' };
}
