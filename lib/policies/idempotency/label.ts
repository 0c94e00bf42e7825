import { type Call, requestOf } from '../../contract/index.js';
import { scopeOf } from '../../identity/credentials.js';
import { digest } from '../../support/values/digest.js';
import { fingerprintOf } from '../../support/values/fingerprint.js';
import { readable } from '../../support/values/readable.js';
import { guarded } from '../../util/objects.js';
import type { IdempotentSettings } from './idempotency.options.js';
import type { KeyIdentity, KeyParts } from './identify.js';
import { type Provenance, withoutFingerprint } from './provenance.js';

/*
 * A label is `<tags> <startedAt> <ttlMs>[ <details>]`, which is a stored format. The tags are hashes
 * that a store can search. The details name the key for support, and go once it has a result.
 */

const LABEL = /^(\w+(?:,(\w+))? (\d+) (\d+))(?: (.*))?$/s;
/** A longer key or scope is left out, and its `id` stands for it. */
const MAX_DETAIL_LENGTH = 255;

export interface Details extends Partial<Record<keyof KeyParts, string>> {
  /** Who made the call, for a record that support writes. */
  readonly caller?: Partial<Provenance>;
  /** The keys that are held with this one, under earlier settings. */
  readonly mirrors?: readonly string[];
  /** On such a key: the one that it is held for. */
  readonly mirrorOf?: string;
}

/** The scope that a route has found for its request. */
const usersByRequest = new WeakMap<object, unknown>();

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
}: IdempotentSettings): (call: Call, identity: KeyIdentity, caller?: Provenance) => string {
  const ownTag = nameTag(name);
  return (call, { parts, earlier }, caller) => {
    const inbound = requestOf(call);
    if (inbound && parts.scope !== undefined) usersByRequest.set(inbound, parts.scope);
    // A provider's key has no scope, but its result belongs to the user whose request made it.
    const user = inbound && (usersByRequest.get(inbound) ?? guarded(() => scopeOf(inbound, scope)));
    const subject = user === undefined ? undefined : guarded(() => subjectTag(user, parts.tenant));
    const details: Details = {
      key: shown(parts.key),
      scope: shown(parts.scope),
      tenant: shown(parts.tenant),
      instance: shown(parts.instance),
      caller: caller && withoutFingerprint(caller),
      mirrors: earlier.length > 0 ? earlier.map(({ key }) => key) : undefined,
    };
    const tags = subject ? `${ownTag},${subject}` : ownTag;
    return `${tags} ${Date.now()} ${Math.ceil(ttl)} ${JSON.stringify(details)}`;
  };
}

function shown(value: unknown): string | undefined {
  return typeof value === 'string' && value.length <= MAX_DETAIL_LENGTH ? value : undefined;
}

export function readLabel(label = ''): {
  head: string;
  subject?: string;
  startedAt?: number;
  ttlMs?: number;
  details?: string;
} {
  const [, head, subject, startedAt, ttlMs, details] = LABEL.exec(label) ?? [];
  return head
    ? { head, subject, startedAt: Number(startedAt), ttlMs: Number(ttlMs), details }
    : { head: '' };
}

export function detailsIn(label: string): Details {
  return guarded(() => JSON.parse(readLabel(label).details ?? '{}') as Details) ?? {};
}

/** A mirror has no tag of a namespace, so that support sees each operation once. */
export function mirrorLabel(label: string, mirrorOf: string): string {
  return `${readLabel(label).head.replace(/^\w+/, 'mirror')} ${JSON.stringify({ mirrorOf } satisfies Details)}`;
}

export function withSubject(label: string, subject: string): string {
  return label.replace(/(,\w+)? /, `,${subject} `);
}
