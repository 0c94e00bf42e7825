import { randomUUID } from 'node:crypto';
import { type CallSignature, signatureOf } from './call-signature.js';
import type { Invocation } from './call.js';
import { now } from './clock.js';
import { digest } from './digest.js';
import type { Doubt } from './doubt.js';
import { ResilienceConfigError } from './errors.js';
import type { Scope } from './scope.js';

/** How many of its nested calls' keys one call remembers. Past that, a later attempt gets none. */
const MAX_KEYS = 100_000;

/** How long a branch of a failed attempt, as beside a failure in `Promise.all`, still belongs to it. */
const STRAGGLER_MS = 60_000;

const NONE: readonly Doubt[] = [];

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

interface StepKeys {
  readonly keys: BySignature<string>;
  /** Of the latest call that took one. */
  readonly isEmpty: boolean;
  readonly holders: WeakMap<Scope, BySignature<Operation>>;
}

/** One attempt of a caller, from which a nested call was made. */
interface Origin {
  readonly operation: Operation;
  readonly attempt: Scope;
}

/** The derivation is permanent: a downstream service may hold keys from an earlier release. */
function derive(id: string, step: string): string {
  return digest(JSON.stringify([id, step])).slice(0, 32);
}

/**
 * A call, as the source of downstream keys. If it may be repeated, it remembers the key of each
 * nested call, by that call's method, instance and arguments, and hands it out again in a later
 * attempt. Where it cannot tell a repeat from a new effect, it refuses.
 */
export class Operation {
  state: 'running' | 'succeeded' | 'failed' = 'running';
  /** Whether an earlier run under the same `@Idempotent` key may have taken effect. */
  recovered = false;
  hasFailedAttempt = false;
  /** The outermost operation that may repeat this one. */
  root: Operation = this;
  /** Those of the `@Idempotent` calls that enclose it. */
  watchers: readonly Doubt[] = NONE;
  /** Its own, if it is one. */
  doubt: Doubt | undefined;
  private origin: Origin | undefined;
  private invocation: Invocation | undefined;
  private signature: CallSignature | undefined;
  private ownKeys: Map<string, string> | undefined;
  private nestedKeys: Map<string, StepKeys> | undefined;
  /** Set once a key was refused, so that no rerun takes the key of the call that did get it. */
  refusal: Error | undefined;
  private endedAt = Infinity;
  private randomId: string | undefined;
  private remembered = 0;
  private overflowedIn: Scope | undefined;
  private readonly beganAt = Date.now();

  /** With the hash of an `@Idempotent` key, its downstream keys are the same in every process. */
  constructor(private readonly durableId?: string) {}

  /** The operation of a call that begins in `scope`, if a caller may repeat it. */
  static below(scope: Scope | undefined, invocation: Invocation): Operation | undefined {
    const attempt = attemptAround(scope);
    if (!attempt?.operation) return undefined;
    const nested = new Operation();
    nested.origin = { operation: attempt.operation, attempt };
    nested.root = attempt.operation.root;
    nested.invocation = invocation;
    const { watchers, doubt } = attempt.operation;
    nested.watchers = doubt ? [...watchers, doubt] : watchers;
    return nested;
  }

  get hasStragglers(): boolean {
    return now() - this.endedAt < STRAGGLER_MS;
  }

  keyFor(step: string): string {
    const { origin } = this;
    const ownKeys = (this.ownKeys ??= new Map<string, string>());
    const key = ownKeys.get(step) ?? this.newKey(step, undefined, this);
    if (origin || ownKeys.size < MAX_KEYS) ownKeys.set(step, key);
    return key;
  }

  finish(succeeded: boolean): void {
    this.state = succeeded ? 'succeeded' : 'failed';
    if (this.hasFailedAttempt) this.endedAt = now();
    const { root, origin } = this;
    if (!origin || root.state === 'running') return;
    // A method that calls itself for ever, without waiting, must not build an endless chain.
    if (root.durableId) {
      this.origin = origin.operation.origin ?? origin;
    } else {
      this.origin = undefined;
      this.root = this;
    }
  }

  /** A key that this operation has not had before, for itself or for the call at `path` below. */
  private newKey(step: string, path: CallSignature | undefined, asker: Operation): string {
    const { origin, invocation, durableId } = this;
    if (origin && invocation) {
      const own = (this.signature ??= signatureOf(invocation, this.root.beganAt));
      const signature = path ? { ...path, text: digest(own.text + path.text) } : own;
      return origin.operation.lend(step, signature, this, origin.attempt, asker);
    }
    if (!durableId) return derive(path ? randomUUID() : (this.randomId ??= randomUUID()), step);

    // A nested call without arguments has no subject of its own, and may share the method's key.
    const nested = this.nestedKeys?.get(step);
    const isTaken = path
      ? nested !== undefined || (!path.isEmpty && this.ownKeys?.has(step))
      : nested?.isEmpty === false;
    if (!isTaken) return derive(durableId, step);
    const reason = 'another call under the same @Idempotent key already has it';
    throw (this.refusal = asker.refuse(step, reason));
  }

  private lend(
    step: string,
    signature: CallSignature,
    nested: Operation,
    attempt: Scope,
    asker: Operation,
  ): string {
    const nestedKeys = (this.nestedKeys ??= new Map<string, StepKeys>());
    const { keys, holders } = nestedKeys.get(step) ?? {
      keys: new BySignature<string>(),
      holders: new WeakMap<Scope, BySignature<Operation>>(),
    };
    const held = holders.get(attempt) ?? new BySignature<Operation>();
    const { text, isOpaque, isEmpty } = signature;
    // An equal call after one that failed is a retry by hand.
    const failed = held.of(text).findIndex((it) => it.state === 'failed' && it !== nested);
    const index = failed < 0 ? held.of(text).length : failed;
    const earlier = keys.of(text)[index];
    const isFallback = attempt.call?.isFallback === true;
    const isFull = this.remembered >= MAX_KEYS;

    if (isOpaque && held.of(text).length > 0) {
      throw asker.refuse(step, 'it has no arguments that tell it from an earlier call');
    }
    if (!earlier && !isFallback && held.count < keys.count && this.state === 'running') {
      throw asker.refuse(step, 'an earlier attempt took that step with other arguments');
    }
    if (!earlier && isFull && (this.overflowedIn ??= attempt) !== attempt) {
      throw asker.refuse(step, `an earlier attempt took more than ${MAX_KEYS} keys`);
    }

    const key = earlier ?? this.newKey(step, signature, asker);
    if (!earlier && isFull) return key;
    if (!earlier) this.remembered++;
    keys.set(text, index, key);
    held.set(text, index, nested);
    nestedKeys.set(step, { keys, holders: holders.set(attempt, held), isEmpty });
    return key;
  }

  private refuse(step: string, reason: string): Error {
    return new ResilienceConfigError(
      `idempotencyKey(${JSON.stringify(step)}) in ${this.invocation?.site.label ?? 'an @Idempotent method'}`,
      `${reason}, so an effect could be lost or doubled. Name each effect in the method that ` +
        'repeats, as in idempotencyKey(`charge:${order.id}`), and pass that key down; or give ' +
        'the nested method an @Idempotent({ key }) of its own.',
    );
  }
}

/** The attempt that this async context belongs to, for as long as its call may be repeated. */
export function attemptAround(start: Scope | undefined): Scope | undefined {
  for (let scope = start; scope && !scope.inbound; scope = scope.parent) {
    const { call, operation, hasFailed } = scope;
    if (call || operation?.state === 'running' || (hasFailed && operation?.hasStragglers)) {
      return scope;
    }
  }
  return undefined;
}
