import { randomUUID } from 'node:crypto';
import { from } from 'rxjs';
import type { Call } from '../core/call.js';
import { noteDegraded } from '../core/degradations.js';
import { digest } from '../core/digest.js';
import { Doubt } from '../core/doubt.js';
import { isResilienceError, permanent } from '../core/errors.js';
import type { Host } from '../core/host.js';
import type { Outbound } from '../core/inbound.js';
import { Operation } from '../core/operation.js';
import { CANCELLABLE, type Next, type Policy } from '../core/policy.js';
import { ignore, isObject } from '../core/types.js';
import { unlessCancelled } from '../core/wait.js';
import { Bidder } from './bidder.js';
import { ExclusiveRuns, resultOf } from './exclusive-runs.js';
import { HeldClaim } from './held-claim.js';
import type { IdempotencyClaim } from './idempotency-store.js';
import { IdempotencyError, type IdempotencyProblem } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import { identify } from './identify.js';
import { KeyBid } from './key-bid.js';
import { type Provenance, provenanceOf } from './provenance.js';
import type { Replayable, Result } from './record.js';
import { RecordKeeper } from './record-keeper.js';
import { watchForResentWrites } from './resent-writes.js';
import { RouteSettlement, Settlement } from './settlement.js';
import { StoreClient } from './store-client.js';
import { Transactions } from './transactions.js';

const REFUSALS = {
  running: 'KEY_IN_USE',
  unknown: 'OUTCOME_UNKNOWN',
  mismatch: 'KEY_REUSED',
} as const;

const NO_RESULT: Result = { kind: 'value', content: null };

/** Runs what is inside it once for each key, and replays the result after that. */
export class IdempotencyPolicy implements Policy {
  readonly [CANCELLABLE] = true;
  private readonly client: StoreClient;
  private readonly bidder: Bidder;
  private readonly keeper: RecordKeeper;

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly host: Host,
    private readonly method: string,
  ) {
    this.client = new StoreClient(settings, host, (error) => {
      host.emit({ type: 'idempotency-store-failed', policy: settings.name, method, error });
    });
    watchForResentWrites();
    this.bidder = new Bidder(settings, this.client);
    this.keeper = new RecordKeeper(settings, host, method);
  }

  async intercept(call: Call, next: Next): Promise<unknown> {
    const { settings } = this;
    const { invocation } = call;
    const { transactional } = settings;
    const identity = identify(settings, invocation);
    if (!identity && !transactional) return next(call);

    // Without a key, a transaction still needs a record: it tells whether a lost commit landed.
    const { key, fingerprint } = identity ?? { key: digest(randomUUID()), fingerprint: '' };
    const provenance = identity && provenanceOf(settings, invocation, fingerprint);
    const keyBid =
      provenance && new KeyBid(this.client, identity, provenance, this.host, this.method);
    for (let isFirstBid = true; ; isFirstBid = false) {
      const terms: IdempotencyClaim = {
        key,
        fingerprint,
        owner: randomUUID(),
        leaseMs: Math.ceil(settings.lease),
        ttlMs: Math.ceil(settings.ttl),
        takeOver: transactional || settings.onUnknown === 'rerun',
      };
      const { claim, answer, conflict } = await this.bidder.bid(call, terms, keyBid);
      if (answer.state === 'done') return this.replay(call, answer.record);
      if (answer.state !== 'claimed') return this.refuse(call, REFUSALS[answer.state], conflict);

      // A transaction that left no record left nothing else either.
      const recovered = answer.recovered && !transactional;
      if (recovered) invocation.emit({ type: 'idempotent-recovered', policy: settings.name });
      const watchers = invocation.operation?.watchers ?? [];
      if (identity)
        invocation.operation = Object.assign(new Operation(claim.key), { recovered, watchers });
      else invocation.mayRepeat();
      const outcome = await this.runOnce(call, next, claim, provenance);
      if (outcome) return deliver(outcome);
      if (!isFirstBid) return this.refuse(call, 'KEY_IN_USE');
    }
  }

  /** Gives nothing if a transaction was rolled back for another owner, whose result then counts. */
  private async runOnce(
    call: Call,
    next: Next,
    claim: IdempotencyClaim,
    provenance: Provenance | undefined,
  ): Promise<Result | undefined> {
    const { settings, host } = this;
    const hasKey = provenance !== undefined;
    const keeper = this.keeper.signing(provenance);
    const { invocation } = call;
    host.workBegan();
    const held = new HeldClaim(claim, this.client, () => {
      this.bidder.wake(claim.key);
      host.workEnded();
    });
    const transactions = settings.transactional
      ? new Transactions(this.client, held, settings.name, (result) =>
          keeper.write(hasKey ? result : NO_RESULT),
        )
      : undefined;
    // A route's record has them in its head.
    let degradations = (): string[] | undefined =>
      outbound || !invocation.degradations ? undefined : [...invocation.degradations];
    const method = async (attempt: Call): Promise<Result> => {
      // The wait for a transaction, or a backoff, may have outlasted the attempt or the claim.
      if (attempt.cancellation) throw attempt.cancelledError(attempt.cancellation);
      if (held.lost) return this.refuse(call, 'KEY_IN_USE');
      const result = await resultOf(call.work(attempt), attempt);
      return settlement.annotate({ ...result, degraded: degradations() });
    };
    const doubt = new Doubt((error) => keeper.isUnknown(error));
    if (invocation.operation) invocation.operation.doubt = doubt;
    const runs = new ExclusiveRuns(method, keeper, transactions, doubt);
    const outbound = hasKey ? this.outboundOf(call) : undefined;
    const settlement: Settlement = outbound
      ? new RouteSettlement(held, runs, keeper, invocation, outbound, this.handlerSends)
      : new Settlement(held, runs, keeper);

    invocation.forbidsRetry = (error) =>
      held.lost || (!claim.takeOver && (runs.uncertain || keeper.isUnknown(error)));
    const inner = call.derive();
    inner.work = runs.work;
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

  private outboundOf({ invocation }: Call): Outbound | undefined {
    return this.settings.http && invocation.route?.outbound;
  }

  private replay(call: Call, record: string): unknown {
    const outbound = this.outboundOf(call);
    let stored: Replayable;
    try {
      stored = this.keeper.read(record);
      if (stored.kind === 'response' && !outbound) throw new Error('it is an HTTP response');
      if (outbound && this.handlerSends && stored.kind.startsWith('value')) {
        throw new Error('it is a value, and the route takes @Res()');
      }
    } catch (error) {
      this.host.log.fault(`A stored result of ${this.method} cannot be replayed`, error);
      return this.refuse(call, 'RECORD_UNREADABLE', error);
    }
    call.invocation.answeredBy = 'replay';
    call.invocation.emit({ type: 'idempotent-replay', policy: this.settings.name });
    if (stored.kind === 'response') return outbound?.replay(stored, this.handlerSends);

    for (const label of stored.degraded ?? []) noteDegraded(call, label);
    outbound?.markReplayed(stored.head);
    // What was stored is an answer, whatever its kind: no policy outside may retry or replace it.
    if (stored.kind === 'error' && isObject(stored.content)) permanent(stored.content);
    return deliver(stored);
  }

  private refuse(call: Call, problem: IdempotencyProblem, cause?: unknown): Promise<never> {
    return call.invocation.turnAway(new IdempotencyError(problem, this.settings.name, cause));
  }
}

function deliver({ kind, content }: Result): unknown {
  if (kind === 'error') throw content;
  return kind === 'values' ? from(content as unknown[]) : content;
}
