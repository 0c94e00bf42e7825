import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { ResilienceConfigError } from '../classify/errors.js';
import { now } from '../core/clock.js';
import type { Scope } from '../core/scope.js';
import { digest } from '../support/values/digest.js';
import { processWide } from '../util/process-wide.js';
import { type CallSignature, signatureOf } from './call-signature.js';
import { inboundOf, notesOf } from './context-scope.js';
import type { Doubt } from './doubt.js';
import { KeyLedger, KeyRefusal, MAX_KEYS } from './key-ledger.js';
import type { MethodInvocation } from './method-invocation.js';

/** How long a branch of a failed attempt, as beside a failure in `Promise.all`, still belongs to it. */
const STRAGGLER_MS = 60_000;

const NONE: readonly Doubt[] = [];

/** Hears of each key that a durable operation gives to a nested call, within a step. */
const keyListeners = processWide(
  'key-listeners',
  () => new AsyncLocalStorage<(root: Operation, step: string) => void>(),
);

/** Where a nested call was made: in one attempt of its caller. */
interface Origin {
  readonly operation: Operation;
  readonly attempt: Scope;
}

/** What an operation needs once a key is asked of it. */
class Keys {
  readonly own = new Map<string, string>();
  readonly ledger = new KeyLedger();
  /** Those that nested calls took in an earlier run, in steps that will not run again. */
  readonly reserved = new Set<string>();
  readonly randomId = randomUUID();
  signature: CallSignature | undefined;
  /** The wall clock when the operation began. */
  readonly since: number;
  wasRefused = false;

  constructor(beganAt: number) {
    this.since = Math.floor(Date.now() - (now() - beganAt)) - 1;
  }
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
  /** The outermost operation that may repeat this one. */
  root: Operation = this;
  /** The doubts of the `@Idempotent` calls that enclose it, which hear of its attempts. */
  watchers: readonly Doubt[] = NONE;
  /** Its own doubt, if it is an `@Idempotent` call. */
  doubt: Doubt | undefined;
  keys: Keys | undefined;
  /** Set once an attempt has failed: until when its branches may still ask for keys. */
  stragglersUntil: number | undefined;
  private nesting: { origin: Origin; invocation: MethodInvocation } | undefined;

  /** With the hash of an `@Idempotent` key, its downstream keys are the same in every process. */
  constructor(
    private readonly beganAt: number,
    private readonly durableId?: string,
  ) {}

  /** The operation of a call that begins in `scope`, if a caller may repeat it. */
  static below(scope: Scope | undefined, invocation: MethodInvocation): Operation | undefined {
    const attempt = attemptAround(scope);
    const operation = notesOf(attempt)?.operation;
    if (attempt === undefined || operation === undefined) return undefined;
    const { root, watchers, doubt } = operation;
    const nested = new Operation(invocation.now);
    nested.nesting = { origin: { operation, attempt }, invocation };
    nested.root = root;
    nested.watchers = doubt !== undefined ? [...watchers, doubt] : watchers;
    return nested;
  }

  keyFor(step: string): string {
    const { own } = this.openKeys();
    try {
      const key = own.get(step) ?? this.newKey(step);
      if (this.nesting || own.size < MAX_KEYS) own.set(step, key);
      return key;
    } catch (error) {
      if (!(error instanceof KeyRefusal)) throw error;
      const label = this.nesting?.invocation.site.label ?? 'an @Idempotent method';
      throw new ResilienceConfigError(
        `idempotencyKey(${JSON.stringify(step)}) in ${label}`,
        `${error.message}, so an effect could be lost or doubled. Name each effect in the method that ` +
          'repeats, as in idempotencyKey(`charge:${order.id}`), and pass that key down; or give ' +
          'the nested method an @Idempotent({ key }) of its own.',
      );
    }
  }

  /** Runs `work`, and adds to `names` those under which its nested calls take keys. */
  notingKeys<T>(names: Set<string>, work: () => T): T {
    const outer = keyListeners.getStore();
    return keyListeners.run((root, step) => {
      if (root === this) names.add(step);
      outer?.(root, step);
    }, work);
  }

  reserveKeys(names: readonly string[]): void {
    for (const name of names) this.openKeys().reserved.add(name);
  }

  finish(succeeded: boolean): void {
    this.state = succeeded ? 'succeeded' : 'failed';
    if (this.stragglersUntil !== undefined) this.stragglersUntil = now() + STRAGGLER_MS;
    const { root, nesting } = this;
    if (nesting === undefined || root.state === 'running') return;
    // A method that calls itself for ever, without waiting, must not build an endless chain.
    if (root.durableId) {
      nesting.origin = nesting.origin.operation.nesting?.origin ?? nesting.origin;
    } else {
      this.nesting = undefined;
      this.root = this;
    }
  }

  private openKeys(): Keys {
    return (this.keys ??= new Keys(this.beganAt));
  }

  /** A key that this operation has not had before, for itself or for the call at `path` below. */
  private newKey(step: string, path?: CallSignature): string {
    const { nesting, durableId } = this;
    const keys = this.openKeys();
    if (nesting) {
      const own = (keys.signature ??= signatureOf(nesting.invocation, this.root.openKeys().since));
      const signature = path ? { ...path, text: digest(own.text + path.text) } : own;
      const { operation, attempt } = nesting.origin;
      const newKey = (): string => operation.newKey(step, signature);
      return operation.openKeys().ledger.keyFor(step, signature, this, attempt, newKey);
    }
    if (!durableId) return derive(path ? randomUUID() : keys.randomId, step);

    // A nested call without arguments has no subject of its own, and may share the method's key.
    const nested = keys.ledger.steps.get(step);
    const isTaken = path
      ? nested !== undefined || keys.reserved.has(step) || (!path.isEmpty && keys.own.has(step))
      : nested?.isEmpty === false;
    if (!isTaken && path) keyListeners.getStore()?.(this, step);
    if (!isTaken) return derive(durableId, step);
    keys.wasRefused = true;
    throw new KeyRefusal('another call under the same @Idempotent key already has it');
  }
}

/** The attempt that this async context belongs to, for as long as its call may be repeated. */
function attemptAround(start: Scope | undefined): Scope | undefined {
  for (
    let scope = start;
    scope !== undefined && inboundOf(scope) === undefined;
    scope = scope.parent
  ) {
    const notes = notesOf(scope);
    if (
      scope.call !== undefined ||
      notes?.operation?.state === 'running' ||
      (notes?.hasFailed && now() < (notes.operation?.stragglersUntil ?? 0))
    ) {
      return scope;
    }
  }
  return undefined;
}

export function operationAround(scope: Scope | undefined): Operation | undefined {
  return notesOf(attemptAround(scope))?.operation;
}
