import { messageOf, type ResponseHead, type WholeResponse } from '../../contract/index.js';
import type { ClassRegistry } from './class-registry.js';
import { isSealed } from './encryption.js';
import type { Provenance } from './provenance.js';
import { decodeValue, type Encoded, encodeValue } from './value-codec.js';

export const RECORD_VERSION = 1;
export const NO_KEY = 'it is encrypted, and no key in `idempotency.encryption` opens it';

/** How a run ended. `values` is all that an Observable emitted. */
export interface Result {
  readonly kind: 'value' | 'values' | 'error';
  readonly content: unknown;
  /** On a route, the status and headers that the handler had set. */
  readonly head?: ResponseHead;
  /** The labels of the fallbacks that it was built on. */
  readonly degraded?: readonly string[];
}

export type Replayable = Result | ({ readonly kind: 'response' } & WholeResponse);

interface Unreadable {
  readonly kind: 'unreadable';
  readonly reason: string;
}

/** A step's name, and when it finished. */
export type StepTime = readonly [name: string, at: number];

/** What a record says of the call that made it. */
export interface Signature {
  readonly caller?: Partial<Provenance>;
  readonly steps?: readonly StepTime[];
}

export type Recordable = Replayable | Unreadable;

type Stored =
  | { kind: Result['kind']; content: Encoded; head?: ResponseHead; degraded?: readonly string[] }
  | ({ kind: 'response'; body: string } & ResponseHead)
  | Unreadable;

function versioned({ caller, steps }: Signature, stored: Stored): string {
  return JSON.stringify({ v: RECORD_VERSION, caller, steps, ...stored });
}

export function unreadableRecord(reason: string): string {
  return versioned({}, { kind: 'unreadable', reason });
}

function serialize(
  outcome: Recordable,
  signature: Signature,
  registry: ClassRegistry,
  maxBytes: number,
): string {
  if (outcome.kind === 'unreadable') throw new Error(outcome.reason);
  if (outcome.kind === 'response') {
    const { kind, status, headers, body } = outcome;
    if (body.length <= maxBytes) {
      return versioned(signature, { kind, status, headers, body: body.toString('base64') });
    }
  } else {
    const { kind, content, head, degraded } = outcome;
    const record = versioned(signature, {
      kind,
      content: encodeValue(content, registry),
      head,
      degraded,
    });
    const bytes = Buffer.byteLength(record);
    if (bytes <= maxBytes) return record;
    // The signature does not count.
    const { caller, steps } = signature;
    const signatureBytes =
      Buffer.byteLength(JSON.stringify({ v: 0, caller, steps })) - '{"v":0}'.length;
    if (bytes - signatureBytes <= maxBytes) return record;
  }
  throw new Error(`it is larger than maxResultBytes (${maxBytes})`);
}

/** A result that cannot be kept is recorded as such, so that the work is still not repeated. */
export function writeRecord(
  outcome: Recordable,
  registry: ClassRegistry,
  maxBytes: number,
  onUnreadable: (reason: string) => void,
  signature: Signature = {},
): string {
  try {
    return serialize(outcome, signature, registry, maxBytes);
  } catch (error) {
    const reason = messageOf(error);
    onUnreadable(reason);
    return versioned(signature, { kind: 'unreadable', reason });
  }
}

/** Throws, with the reason, if the result cannot be restored whole. */
export function readRecord(text: string, registry: ClassRegistry): Replayable {
  if (isSealed(text)) throw new Error(NO_KEY);
  const record = JSON.parse(text) as Stored & { v: number };
  if (record.v !== RECORD_VERSION) throw new Error(`its format version is ${record.v}`);
  switch (record.kind) {
    case 'unreadable':
      throw new Error(record.reason);
    case 'response': {
      const { kind, status, headers, body } = record;
      return { kind, status, headers, body: Buffer.from(body, 'base64') };
    }
    case 'value':
    case 'values':
    case 'error': {
      const { kind, content, head, degraded } = record;
      return { kind, content: decodeValue(content, registry), head, degraded };
    }
    default:
      throw new Error('its kind is from a later release');
  }
}
