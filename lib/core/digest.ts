import { createHash } from 'node:crypto';
import { types } from 'node:util';
import { configure } from 'safe-stable-stringify';

const MAX_PLAIN_KEY_LENGTH = 200;

const stringify = configure({ deterministic: true });

export function digest(data: string | NodeJS.ArrayBufferView): string {
  return createHash('sha256').update(data).digest('hex');
}

/** Gives JSON the values that it would otherwise write as `{}` or `null`, all alike. */
function spellOut(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const original = this[key];
  if (types.isArrayBufferView(original)) return { $bytes: digest(original) };
  if (types.isAnyArrayBuffer(value)) return { $bytes: digest(new Uint8Array(value)) };
  if (types.isMap(value)) return { $map: [...value].map(canonical).sort() };
  if (types.isSet(value)) return { $set: [...value].map(canonical).sort() };
  if (types.isRegExp(value)) return { $regexp: String(value) };
  if (value instanceof URLSearchParams) return { $query: String(value) };
  if (typeof value === 'number' && !Number.isFinite(value)) return { $number: String(value) };
  return value;
}

/** The same text for equal values, whatever the order of their properties. */
export function canonical(value: unknown): string {
  return stringify([value], spellOut) ?? '';
}

/** A map key of bounded length for whatever a user's key function returned. */
export function mapKey(value: unknown): string {
  const text = typeof value === 'string' ? value : canonical(value).slice(1, -1);
  return text.length > MAX_PLAIN_KEY_LENGTH ? digest(text) : text;
}
