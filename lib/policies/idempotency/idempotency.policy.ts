import { randomUUID } from 'node:crypto';
import { from } from 'rxjs';
import { isResilienceError, permanent } from '../../classify/errors.js';
import {
  ANSWERED_BY,
  type Call,
  DEGRADED,
  EXCLUSIVE,
  type Next,
  openTransaction,
  type Outbound,
  type Policy,
  type PolicyEvent,
  RETRY_VETO,
  routeOf,
  type Services,
  STEPS,
  unlessCancelled,
  watchEffects,
  watchWrites,
  type Work,
} from '../../contract/index.js';
import { digest } from '../../support/values/digest.js';
import { ignore, isObject } from '../../util/objects.js';
import { ClaimAcquirer } from './claim-acquirer.js';
import { ExclusiveRuns, resultOf } from './exclusive-runs.js';
import { HeldClaim } from './held-claim.js';
import type { ClaimResult, IdempotencyClaim } from './idempotency-store.js';
import { IdempotencyError, type IdempotencyProblem } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import { identify, type KeyIdentity } from './identify.js';
import { KeyClaim } from './key-claim.js';
import { labeller } from './label.js';
import type { Namespace } from './namespace.js';
import { type Provenance, provenanceOf } from './provenance.js';
import { RecordSerializer } from './record-serializer.js';
import type { Replayable, Result } from './record.js';
import { RouteSettlement, Settlement } from './settlement.js';
import { IN_MEMORY, StoredJournal } from './steps/journal.js';
import { Steps } from './steps/steps.js';
import { type Claim, StoreClient } from './store-client.js';
import { KeyAdmin, type SupportEvent } from './support/key-admin.js';
import { isSearchable } from './support/searchable.js';
import { Transactions } from './transactions.js';

export type IdempotencyEvent = PolicyEvent &
  (
    | { readonly type: 'idempotent-replay' }
    | { readonly type: 'idempotent-recovered' }
    | { readonly type: 'idempotent-unknown'; readonly id: string }
    | SupportEvent
    | { readonly type: 'idempotency-store-failed'; readonly error: unknown }
  );

const REFUSALS = {
  running: 'KEY_IN_USE',
  unknown: 'OUTCOME_UNKNOWN',
  mismatch: 'KEY_REUSED',
} as const;

const NO_RESULT: Result = { kind: 'value', content: null };

/** Runs what is inside it once for each key, and replays the result after that. */
export class IdempotencyPolicy implements Policy {
  readonly cooperative = true;
  private readonly client: StoreClient;
  private readonly acquirer: ClaimAcquirer;
  private readonly records: RecordSerializer;
  private readonly labelOf: ReturnType<typeof labeller> | undefined;

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly services: Services,
    private readonly method: string,
    private readonly namespace: Namespace,
  ) {
    this.client = new StoreClient(settings, services, (error) => {
      services.emit({
        type: 'idempotency-store-failed',
        policy: settings.name,
        method,
        error,
      } satisfies IdempotencyEvent & { method: string });
    });
    this.acquirer = new ClaimAcquirer(settings, this.client, namespace.local);
    this.records = new RecordSerializer(settings, services, method);
    const { client, records } = this;
    const { store } = settings;
    namespace.admin ??= new KeyAdmin(
      settings,
      client,
      records,
      namespace.unknown,
      services,
      method,
    );
    if (!isSearchable(store)) return;
    this.labelOf = labeller(settings);
    namespace.unknown.isStillUnknown ??= async (key) =>
      (await client.bounded(() => store.inspect(key)))?.state === 'unknown';
  }

  intercept(call: Call, next: Next): Promise<unknown> {
    const { settings } = this;
    const identity = identify(settings, call);
    if (!identity && !settings.transactional) {
      // Its steps belong to the call around it, if that has any.
      return next(
        call.get(STEPS) ? call : call.with(STEPS, new Steps(settings, this.records, IN_MEMORY)),
      );
    }
    const enclosing = settings.transactional ? openTransaction() : undefined;
    const run = (): Promise<unknown> => this.claimAndRun(call, next, identity);
    if (!enclosing) return run();
    // That transaction must not end, and leave this call to commit by itself, while it claims its key.
    const release = enclosing.hold();
    const outcome = enclosing.inTurn(run).finally(release);
    outcome.catch(ignore);
    return unlessCancelled(call, () => outcome);
  }

  private async claimAndRun(
    call: Call,
    next: Next,
    identity: KeyIdentity | undefined,
  ): Promise<unknown> {
    const { settings } = this;
    // Without a key, a transaction still needs a record: it tells whether a lost commit landed.
    const { key, fingerprint } = identity ?? { key: digest(randomUUID()), fingerprint: '' };
    const provenance = identity && provenanceOf(settings, call, fingerprint, identity.job?.mark);
    const keyClaim =
      provenance && new KeyClaim(this.client, identity, provenance, this.services, this.method);
    for (let isFirstTry = true; ; isFirstTry = false) {
      const terms: IdempotencyClaim = {
        key,
        fingerprint,
        owner: randomUUID(),
        leaseMs: Math.ceil(settings.lease),
        ttlMs: Math.ceil(settings.ttl),
        takeOver: settings.transactional || settings.onUnknown === 'rerun',
        label: identity && this.labelOf?.(call, identity, provenance),
        timeoutMs: settings.storeTimeout,
      };
      const { reply, askedAt } = await this.acquirer.acquire(call, terms, keyClaim);
      const { claim, answer, conflict } = reply;
      if (answer.state === 'unknown') this.noteUnknown(call, claim);
      else if (answer.state !== 'mismatch') this.namespace.unknown.delete(claim.key);
      if (answer.state === 'done') return this.replay(call, answer.record);
      if (answer.state !== 'claimed') return this.refuse(call, REFUSALS[answer.state], conflict);

      const held = this.hold(call, claim, askedAt, answer.steps);
      const outcome = await this.runOnce(call, next, held, answer, provenance);
      if (outcome) return deliver(outcome);
      if (!isFirstTry) return this.refuse(call, 'KEY_IN_USE');
    }
  }

  private hold(
    call: Call,
    claim: Claim,
    askedAt: number,
    steps: readonly string[] = [],
  ): HeldClaim {
    const { services } = this;
    const { local } = this.namespace;
    const listener = {
      onParked: () => {
        local.wakeAll(claim.key);
      },
      onUnknown: () => {
        this.noteUnknown(call, claim);
      },
      onEnd: () => {
        local.remove(held);
        services.workEnded();
      },
    };
    const held = new HeldClaim(
      claim,
      this.client,
      listener,
      [...steps],
      this.settings.transactional,
      askedAt,
    );
    services.workBegan();
    local.add(held);
    return held;
  }

  private noteUnknown(call: Call, { key: id, ttlMs }: Claim): void {
    if (!this.namespace.unknown.add(id, ttlMs)) return;
    call.emit<IdempotencyEvent>({ type: 'idempotent-unknown', policy: this.settings.name, id });
  }

  /** Gives nothing if a transaction was rolled back for another owner, whose result then counts. */
  private async runOnce(
    call: Call,
    next: Next,
    held: HeldClaim,
    answer: ClaimResult & { state: 'claimed' },
    provenance: Provenance | undefined,
  ): Promise<Result | undefined> {
    const { settings, services } = this;
    const { transactional, name } = settings;
    const hasKey = provenance !== undefined;
    const { claim } = held;
    let journal = IN_MEMORY;
    try {
      if (hasKey) journal = new StoredJournal(held, this.records, name, provenance);
    } catch (error) {
      await held.free(false);
      services.log.fault(`The stored steps of ${this.method} cannot be read`, error);
      return this.refuse(call, 'RECORD_UNREADABLE', error);
    }

    const effects = watchEffects(call, hasKey ? claim.key : undefined, (error) =>
      this.records.isUnknown(error),
    );
    // A transaction that left no record left nothing else either, except in a step.
    if (answer.recovered && !transactional) {
      call.emit<IdempotencyEvent>({ type: 'idempotent-recovered', policy: name });
      effects.markRecovered();
    }
    const owner = {
      effects,
      isRecovered: answer.recovered,
      isOver: () => held.isSettled && !runs.running,
    };
    const steps: Steps = new Steps(settings, this.records, journal, owner);
    const records = this.records.signing(() => ({ caller: provenance, steps: steps.times }));
    const transactions = transactional
      ? new Transactions(this.client, held, name, (result) =>
          records.write(hasKey ? result : NO_RESULT),
        )
      : undefined;
    // A route's record has them in its head.
    let degradations = (): string[] | undefined =>
      outbound ? undefined : call.reported(DEGRADED)?.slice();
    const method = async (attempt: Call, work: Work): Promise<Result> => {
      // The wait for a transaction, or a backoff, may have outlasted the attempt or the claim.
      attempt.throwIfCancelled();
      if (held.lost) return this.refuse(call, 'KEY_IN_USE');
      const produce = (): Promise<Result> => resultOf(work, attempt);
      try {
        const { kind, content } = await (transactional
          ? produce()
          : watchWrites(produce, (it) => (held.boundTo = it)));
        return settlement.annotate({ kind, content, degraded: degradations() });
      } catch (error) {
        await steps.ended();
        throw error;
      }
    };
    const runs: ExclusiveRuns = new ExclusiveRuns(method, records, transactions, effects, steps);
    const outbound = hasKey ? this.outboundOf(call) : undefined;
    const settlement: Settlement = outbound
      ? new RouteSettlement(held, runs, records, call, outbound, this.handlerSends)
      : new Settlement(held, runs, records);

    const veto = (error: unknown): boolean =>
      held.lost || (!claim.takeOver && (runs.uncertain || records.isUnknown(error)));
    call.report(EXCLUSIVE, true);
    const inner = call.derive({ wrap: runs.wrap }).with(RETRY_VETO, veto).with(STEPS, steps);
    const outcome = await next(inner).then(
      (content) => runs.answeredWith(content),
      (content: unknown): Result => ({ kind: 'error', content }),
    );

    // A late result is not built on the fallback that answers in its place.
    const degraded = degradations();
    degradations = () => degraded;
    const settled = settlement.conclude(outcome);
    // A result in hand is the caller's, even if the deadline passes while it is being saved.
    if (settled) await unlessCancelled(call, () => settled).catch(ignore);
    const isDisplaced = transactions?.displaced && isResilienceError(outcome.content);
    return isDisplaced ? undefined : outcome;
  }

  private get handlerSends(): boolean {
    return this.settings.http?.handlerSends ?? false;
  }

  private outboundOf(call: Call): Outbound | undefined {
    return this.settings.http && routeOf(call)?.outbound;
  }

  private replay(call: Call, record: string): unknown {
    const outbound = this.outboundOf(call);
    let stored: Replayable;
    try {
      stored = this.records.read(record);
      if (stored.kind === 'response' && !outbound) throw new Error('it is an HTTP response');
      if (outbound && this.handlerSends && stored.kind.startsWith('value')) {
        throw new Error('it is a value, and the route takes @Res()');
      }
    } catch (error) {
      this.services.log.fault(`A stored result of ${this.method} cannot be replayed`, error);
      return this.refuse(call, 'RECORD_UNREADABLE', error);
    }
    call.report(ANSWERED_BY, 'replay');
    call.emit<IdempotencyEvent>({ type: 'idempotent-replay', policy: this.settings.name });
    if (stored.kind === 'response') return outbound?.replay(stored, this.handlerSends);

    if (stored.degraded?.length) call.report(DEGRADED, stored.degraded);
    outbound?.markReplayed(stored.head);
    // What was stored is an answer, whatever its kind: no policy outside may retry or replace it.
    if (stored.kind === 'error' && isObject(stored.content)) permanent(stored.content);
    return deliver(stored);
  }

  private refuse(call: Call, problem: IdempotencyProblem, cause?: unknown): Promise<never> {
    return call.reject(new IdempotencyError(problem, this.settings.name, cause));
  }
}

function deliver({ kind, content }: Result): unknown {
  if (kind === 'error') throw content;
  return kind === 'values' ? from(content as unknown[]) : content;
}
