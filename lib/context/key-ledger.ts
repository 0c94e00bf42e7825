import type { Scope } from '../core/scope.js';
import type { CallSignature } from './call-signature.js';
import { notesOf } from './context-scope.js';

/** How many of its nested calls' keys one call remembers. Past that, a later attempt gets none. */
export const MAX_KEYS = 100_000;

/** The keys of one step, or who holds them in one attempt: for each signature, in order of asking. */
class BySignature<T> {
  count = 0;
  private readonly lists = new Map<string, T[]>();

  of(signature: string): readonly T[] {
    return this.lists.get(signature) ?? [];
  }

  set(signature: string, index: number, item: T): void {
    const list = this.lists.get(signature) ?? [];
    if (index === list.length) this.count++;
    list[index] = item;
    this.lists.set(signature, list);
  }
}

/** A nested call that was given a key. */
interface Holder {
  readonly state: string;
}

interface StepKeys {
  readonly keys: BySignature<string>;
  /** Of the latest call that took one. */
  readonly isEmpty: boolean;
  readonly holders: WeakMap<Scope, BySignature<Holder>>;
}

/** Says why a key cannot be given. */
export class KeyRefusal extends Error {}

/** The keys that one call has handed to the calls that it made, for its later attempts. */
export class KeyLedger {
  readonly steps = new Map<string, StepKeys>();
  private remembered = 0;
  private overflowedIn: Scope | undefined;

  /** Gives the key that an earlier attempt had for such a call, or else a new one. */
  keyFor(
    step: string,
    { text, isOpaque, isEmpty }: CallSignature,
    nested: Holder,
    attempt: Scope,
    newKey: () => string,
  ): string {
    const { keys, holders } = this.steps.get(step) ?? {
      keys: new BySignature<string>(),
      holders: new WeakMap<Scope, BySignature<Holder>>(),
    };
    const held = holders.get(attempt) ?? new BySignature<Holder>();
    // An equal call after one that failed is a retry by hand.
    const failed = held.of(text).findIndex((it) => it.state === 'failed' && it !== nested);
    const index = failed < 0 ? held.of(text).length : failed;
    const earlier = keys.of(text)[index];
    const notes = notesOf(attempt);
    const mayRepeat = !notes?.standsIn && notes?.operation?.state === 'running';
    const isFull = this.remembered >= MAX_KEYS;

    if (isOpaque && held.of(text).length > 0) {
      throw new KeyRefusal('it has no arguments that tell it from an earlier call');
    }
    if (!earlier && mayRepeat && held.count < keys.count) {
      throw new KeyRefusal('an earlier attempt took that step with other arguments');
    }
    if (!earlier && isFull && (this.overflowedIn ??= attempt) !== attempt) {
      throw new KeyRefusal(`an earlier attempt took more than ${MAX_KEYS} keys`);
    }

    const key = earlier ?? newKey();
    if (!earlier && isFull) return key;
    if (!earlier) this.remembered++;
    keys.set(text, index, key);
    held.set(text, index, nested);
    this.steps.set(step, { keys, holders: holders.set(attempt, held), isEmpty });
    return key;
  }
}
