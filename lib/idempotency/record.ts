import { messageOf } from '../core/errors.js';
import type { ClassRegistry } from './class-registry.js';
import { decodeValue, type Encoded, encodeValue } from './value-codec.js';

export const RECORD_VERSION = 1;

/** How a run ended. `values` is all that an Observable emitted. */
export interface Result {
  readonly kind: 'value' | 'values' | 'error';
  readonly content: unknown;
}

type StoredRecord = { v: number } & (
  { kind: Result['kind']; content: Encoded } | { kind: 'unreadable'; reason: string }
);

/** A result that cannot be kept is recorded as such, so that the work is still not repeated. */
export function writeRecord(
  { kind, content }: Result,
  registry: ClassRegistry,
  maxBytes: number,
  onUnreadable: (reason: string) => void,
): string {
  try {
    const record = JSON.stringify({
      v: RECORD_VERSION,
      kind,
      content: encodeValue(content, registry),
    } satisfies StoredRecord);
    if (Buffer.byteLength(record) <= maxBytes) return record;
    throw new Error(`it is larger than maxResultBytes (${maxBytes})`);
  } catch (error) {
    const reason = messageOf(error);
    onUnreadable(reason);
    return JSON.stringify({ v: RECORD_VERSION, kind: 'unreadable', reason } satisfies StoredRecord);
  }
}

/** Throws, with the reason, if the result cannot be restored whole. */
export function readRecord(text: string, registry: ClassRegistry): Result {
  const record = JSON.parse(text) as StoredRecord;
  if (record.v !== RECORD_VERSION) throw new Error(`its format version is ${record.v}`);
  if (record.kind === 'unreadable') throw new Error(record.reason);
  return { kind: record.kind, content: decodeValue(record.content, registry) };
}
