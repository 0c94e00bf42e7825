import { types } from 'node:util';
import { ResilienceConfigError } from '../../classify/errors.js';
import { isObject, isPlainObject } from '../../util/objects.js';
import { isDatabaseHandle } from './comparable.js';
import { digest } from './digest.js';

/** May put another value in the place of one, before it is written. */
type Replacer = (value: unknown) => unknown;

const MAX_PLAIN_KEY_LENGTH = 200;
/** Past these, a getter or `toJSON` is probably making up new objects for ever. */
const MAX_OBJECTS = 5_000_000;
const MAX_DEPTH = 200_000;
const MAX_CHARACTERS = 250_000_000;
/** How much more than the data itself may be written, as shared objects are spelt out each time. */
const FREE_REPEATS = 2 ** 20;
const REPEATS_PER_CHARACTER = 64;
const MAX_NESTED_COLLECTIONS = 100;

/** The tree form would be out of proportion to the data. */
class TooTangled extends Error {}

interface Frame {
  readonly holder: Record<string, unknown>;
  /** Absent for an array. */
  readonly keys: string[] | undefined;
  readonly isRepeat: boolean;
  index: number;
  isEmpty: boolean;
}

/**
 * Writes JSON with sorted keys, without recursion. Stored hashes depend on every character.
 *
 * The tree form writes a shared object wherever it occurs, so equal values give equal text, but
 * entities that refer to each other take exponential time. The graph form writes each object once,
 * and a reference to it after that.
 */
class Writer {
  private readonly seen = new Map<object, number>();
  private bytes: Map<object, unknown> | undefined;
  private copies: Set<object> | undefined;
  private allowance = FREE_REPEATS;
  private collections = 0;

  constructor(
    private readonly form: 'tree' | 'graph',
    private readonly replace: Replacer | undefined,
  ) {}

  write(root: unknown, isRepeat = false): string {
    const path = new Map<object, number>();
    const frames: Frame[] = [];
    let text = '';
    const open = (holder: object, repeats: boolean): string => {
      if (frames.length === MAX_DEPTH || this.seen.size > MAX_OBJECTS) throw tooLarge();
      const keys = Array.isArray(holder) ? undefined : Object.keys(holder).sort();
      path.set(holder, frames.length);
      frames.push({
        holder: holder as Frame['holder'],
        keys,
        isRepeat: repeats,
        index: 0,
        isEmpty: true,
      });
      return keys ? '{' : '[';
    };

    text += open([root], isRepeat);
    for (let frame = frames.at(-1); frame; frame = frames.at(-1)) {
      const { holder, keys } = frame;
      if (frame.index >= ((keys ?? holder).length as number)) {
        text += keys ? '}' : ']';
        path.delete(holder);
        frames.pop();
        continue;
      }
      const key = keys?.[frame.index] ?? String(frame.index);
      const member = keys ? holder[key] : holder[frame.index];
      frame.index++;
      const given = this.replace ? this.replace(member) : member;
      const id = isObject(given) ? this.seen.get(given) : undefined;
      const repeats = frame.isRepeat || id !== undefined || this.copies?.has(holder) === true;
      if (isObject(given) && id === undefined) this.seen.set(given, this.seen.size);

      const value =
        this.form === 'graph' && id !== undefined
          ? `[Ref: ${id}]`
          : this.spellOut(given, key, repeats);
      const depth = isObject(value) ? path.get(value) : undefined;
      let piece: string | undefined;
      if (depth !== undefined) piece = `"[Circular: ${depth}]"`;
      else if (isObject(value)) piece = open(value, repeats);
      else piece = primitiveText(value);
      this.spend(key.length + (piece?.length ?? 0), repeats);
      if (piece === undefined && keys) continue;
      text += `${frame.isEmpty ? '' : ','}${keys ? `${JSON.stringify(key)}:` : ''}${piece ?? 'null'}`;
      frame.isEmpty = false;
      if (text.length > MAX_CHARACTERS) throw tooLarge();
    }
    return text;
  }

  private spend(characters: number, isRepeat: boolean): void {
    this.allowance += isRepeat ? -characters : characters * REPEATS_PER_CHARACTER;
    if (this.allowance < 0 && this.form === 'tree') throw new TooTangled();
  }

  /** Gives JSON the values that it would otherwise write as `{}` or `null`, all alike. */
  private spellOut(given: unknown, key: string, isRepeat: boolean): unknown {
    if (types.isArrayBufferView(given)) return this.hashed(given);
    if (this.form === 'graph' && isObject(given) && isDatabaseHandle(given)) return undefined;
    const value: unknown =
      isObject(given) && typeof given.toJSON === 'function'
        ? (given as { toJSON(key: string): unknown }).toJSON(key)
        : given;
    if (typeof value === 'number' && !Number.isFinite(value)) return { $number: String(value) };
    if (typeof value === 'function') return undefined;
    if (!isObject(value) || isOrdinary(value)) return value;
    if (types.isAnyArrayBuffer(value)) return this.hashed(value);
    if (types.isMap(value)) return { $map: this.members(value, isRepeat) };
    if (types.isSet(value)) return { $set: this.members(value, isRepeat) };
    if (types.isRegExp(value)) return { $regexp: String(value) };
    return value instanceof URLSearchParams ? { $query: String(value) } : value;
  }

  private hashed(data: NodeJS.ArrayBufferView | ArrayBufferLike): unknown {
    this.bytes ??= new Map();
    if (!this.bytes.has(data)) {
      this.bytes.set(data, {
        $bytes: digest(types.isArrayBufferView(data) ? data : new Uint8Array(data)),
      });
    }
    return this.bytes.get(data);
  }

  private members(collection: Iterable<unknown>, isRepeat: boolean): unknown[] {
    if (this.form === 'graph') return [...collection];
    if (++this.collections > MAX_NESTED_COLLECTIONS) throw new TooTangled();
    const texts = Array.from(collection, (member) => this.write(member, isRepeat)).sort();
    this.collections--;
    // These are written a second time, and their escapes double with each level.
    (this.copies ??= new Set()).add(texts);
    return texts;
  }
}

function isOrdinary(value: object): boolean {
  return Array.isArray(value) || isPlainObject(value);
}

/** Nothing for `undefined` and symbols, which JSON leaves out. */
function primitiveText(value: unknown): string | undefined {
  return typeof value === 'bigint' ? String(value) : JSON.stringify(value);
}

function tooLarge(): Error {
  return new ResilienceConfigError(
    'A key or fingerprint',
    `its value has more than ${MAX_OBJECTS} objects or ${MAX_CHARACTERS} characters, or is more than ${MAX_DEPTH} deep. ` +
      'Give a `key` or `fingerprint` that picks the fields that matter.',
  );
}

/** The same text for equal values, whatever the order of their properties. */
export function canonical(value: unknown): string {
  return textOf(value);
}

function textOf(value: unknown, replace?: Replacer): string {
  try {
    return new Writer('tree', replace).write(value);
  } catch (error) {
    if (!(error instanceof TooTangled)) throw error;
    return `[graph${new Writer('graph', replace).write(value)}]`;
  }
}

export function fingerprintOf(value: unknown, replace?: Replacer): string {
  return digest(textOf(value, replace));
}

/** A map key of bounded length for whatever a user's key function returned. */
export function mapKey(value: unknown): string {
  const text = typeof value === 'string' ? value : canonical(value).slice(1, -1);
  return text.length > MAX_PLAIN_KEY_LENGTH ? digest(text) : text;
}
