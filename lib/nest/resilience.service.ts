import { Inject, Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { ResilienceConfigError } from '../classify/errors.js';
import { currentCall } from '../context/current-call.js';
import { type Tenant, tenantText } from '../context/tenant.js';
import type { Erased } from '../contract/definition.js';
import { execute, type Executor } from '../pipeline/compose.js';
import type { ResilienceEvent } from '../pipeline/definitions.js';
import type { LiveChange, UpdateOptions } from '../pipeline/live-changes.js';
import type { Override } from '../pipeline/overrides.js';
import type { Runtime } from '../pipeline/runtime.js';
import { type ResilienceSnapshot, snapshotOf } from '../pipeline/snapshot.js';
import type { Preset } from '../pipeline/stages.js';
import { bulkhead } from '../policies/bulkhead/definition.js';
import type { CircuitState } from '../policies/circuit-breaker/breaker.js';
import { circuitBreaker } from '../policies/circuit-breaker/definition.js';
import { idempotent } from '../policies/idempotency/definition.js';
import type { IdempotencyHandle } from '../policies/idempotency/support/key-admin.js';
import type { Identity } from '../support/partitions.js';
import { isObject } from '../util/objects.js';
import { guardedEvents } from './application/guarded-events.js';
import { RUNTIME } from './application/tokens.js';

/** A live view of one circuit breaker. */
export interface CircuitBreakerHandle {
  readonly state: CircuitState;
  /** Opens it until `reset()`. */
  trip(): void;
  /** Closes it, and forgets the calls that it has seen. */
  reset(): void;
}

/** A live view of one bulkhead. */
export interface BulkheadHandle {
  readonly active: number;
  readonly queued: number;
  readonly limit: number;
}

/** Checks the name now, and finds the state anew at each use, since an update may replace it. */
function lookup<T extends { identity: Identity; single: unknown }>(
  kind: string,
  all: () => T[],
  name: string,
  partition: unknown,
): () => T {
  const refuse = (problem: string): never => {
    throw new ResilienceConfigError(`${kind} "${name}"`, problem);
  };
  const find = (): T => {
    const candidates = all();
    const known = candidates.map(({ identity }) => identity.policy);
    const found =
      candidates[known.indexOf(name)] ??
      refuse(`there is none. The names in use are: ${known.join(', ') || 'none'}.`);
    if (found.single && partition !== undefined) refuse('it has no partitions.');
    if (!found.single && partition === undefined) refuse('it has partitions: say which one.');
    return found;
  };
  find();
  return find;
}

/** Looks at the application's policies, and steers them. */
@Injectable()
export class ResilienceService {
  /** What the policies do, as they do it. It never errors. */
  readonly events$: Observable<ResilienceEvent>;

  /** @internal */
  constructor(@Inject(RUNTIME) private readonly runtime: Runtime) {
    this.events$ = guardedEvents(runtime.services);
  }

  /** Protects any function with a preset, on the state that its decorated methods use. */
  preset(name: string): Executor {
    const pipeline = this.runtime.presetPipeline(name);
    return { execute: (fn, options) => execute(pipeline.run, pipeline, fn, options) };
  }

  circuitBreaker(name: string, partition?: string | number): CircuitBreakerHandle {
    const breakers = lookup(
      'Circuit breaker',
      () => this.runtime.states.of(circuitBreaker),
      name,
      partition,
    );
    return {
      get state(): CircuitState {
        return breakers().peek(partition)?.state ?? 'closed';
      },
      trip: () => {
        const breaker = breakers().get(partition);
        if (!breaker) {
          const problem = 'all its partitions are open. Raise `maxPartitions`.';
          throw new ResilienceConfigError(`Circuit breaker "${name}"`, problem);
        }
        breaker.trip();
      },
      reset: () => breakers().peek(partition)?.reset(),
    };
  }

  bulkhead(name: string, partition?: string | number): BulkheadHandle {
    const bulkheads = lookup('Bulkhead', () => this.runtime.states.of(bulkhead), name, partition);
    return {
      get active(): number {
        return bulkheads().peek(partition)?.active ?? 0;
      },
      get queued(): number {
        return bulkheads().peek(partition)?.queued ?? 0;
      },
      get limit(): number {
        return (bulkheads().peek(partition) ?? bulkheads().create(String(partition))).limit;
      },
    };
  }

  /** For support: the keys of the `@Idempotent` with this `name`, or of `Class.method`. */
  idempotency(name: string): IdempotencyHandle {
    const namespaces = lookup(
      '@Idempotent',
      () => this.runtime.states.of(idempotent),
      name,
      undefined,
    );
    const admin = (): IdempotencyHandle => namespaces().single?.admin as IdempotencyHandle;
    return {
      inspect: (address) => admin().inspect(address),
      unknown: (query) => admin().unknown(query),
      resolve: (address, value) => admin().resolve(address, value),
      release: (address) => admin().release(address),
    };
  }

  /**
   * Removes one user's idempotency records from the store, and their stale results from this
   * instance. A duplicate still does not run.
   */
  async erase(user: {
    scope: Tenant | object;
    /** `null` for none. Default: the tenant of the code that asks. */
    tenant?: Tenant | null;
  }): Promise<Erased> {
    const { scope: given, tenant: named = currentCall().tenant } = Object(user) as Partial<
      typeof user
    >;
    const scope = isObject(given) ? given : tenantText(given, 'erase({ scope })');
    if (scope === undefined) {
      throw new ResilienceConfigError('erase()', 'it takes { scope }, such as the id of a user.');
    }
    if (named === undefined && this.runtime.services.tenant) {
      throw new ResilienceConfigError(
        'erase()',
        'users are kept apart by tenant. Give `tenant`, or null for none.',
      );
    }
    return this.runtime.erase({ scope, tenant: tenantText(named, 'erase({ tenant })') });
  }

  snapshot(): ResilienceSnapshot {
    return snapshotOf(this.runtime);
  }

  /**
   * Changes a `Class.method`, preset, named policy, HTTP client or `'*'` field by field, and keeps its
   * state and waiters. `false` turns a stage off. A bad update throws and changes nothing.
   */
  update(target: string, changes: Override & Preset, options?: UpdateOptions): void {
    this.runtime.changes.update(target, changes, options);
  }

  /** Takes back every update of this target. */
  undo(target: string): void {
    this.runtime.changes.undo(target);
  }

  /** The updates that are in force. */
  changes(): LiveChange[] {
    return this.runtime.changes.list();
  }
}
