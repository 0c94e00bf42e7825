import { randomUUID } from 'node:crypto';
import { from } from 'rxjs';
import type { Call } from '../core/call.js';
import { isUncertain, ownErrorIn } from '../core/classify.js';
import { isHttpException } from '../core/error-shapes.js';
import { permanent } from '../core/errors.js';
import type { Host } from '../core/host.js';
import { CANCELLABLE, type Next, type Policy } from '../core/policy.js';
import { isObject } from '../core/types.js';
import { sleep, unlessCancelled } from '../core/wait.js';
import { ClassRegistry } from './class-registry.js';
import { ExclusiveRuns } from './exclusive-runs.js';
import type { ClaimResult, IdempotencyClaim } from './idempotency-store.js';
import { IdempotencyError, type IdempotencyProblem } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import { identify } from './identify.js';
import { readRecord, type Result, writeRecord } from './record.js';
import { StoreClient } from './store-client.js';

const DEFAULT_WAIT_MS = 30_000;
const FIRST_POLL_MS = 20;
const LONGEST_POLL_MS = 500;

const REFUSALS = {
  running: 'KEY_IN_USE',
  unknown: 'OUTCOME_UNKNOWN',
  mismatch: 'KEY_REUSED',
} as const;

/** Runs what is inside it once for each key, and replays the result after that. */
export class IdempotencyPolicy implements Policy {
  readonly [CANCELLABLE] = true;
  private readonly client: StoreClient;
  private readonly classes: ClassRegistry;
  /** Duplicates in this process, by key, which need not wait for their next poll. */
  private readonly waiting = new Map<string, Set<() => void>>();

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly host: Host,
    private readonly method: string,
  ) {
    this.client = new StoreClient(settings, host, (error) => {
      host.emit({ type: 'idempotency-store-failed', policy: settings.name, method, error });
    });
    this.classes = new ClassRegistry(settings.types, (name) => {
      host.log.warnOnce(
        `A result of ${method} holds a ${name}, which no other process can replay. ` +
          `Add \`types: [${name}]\` to its @Idempotent.`,
      );
    });
  }

  async intercept(call: Call, next: Next): Promise<unknown> {
    const { settings } = this;
    const identity = identify(settings, call.invocation);
    if (!identity) return next(call);

    const claim: IdempotencyClaim = {
      ...identity,
      owner: randomUUID(),
      leaseMs: Math.ceil(settings.lease),
      ttlMs: Math.ceil(settings.ttl),
      takeOver: settings.onUnknown === 'rerun',
    };
    const answer = await this.claimOrWait(call, claim);
    if (answer.state === 'claimed') return this.runOnce(call, next, claim, answer.recovered);
    if (answer.state === 'done') return this.replay(call, answer.record);
    return this.refuse(call, REFUSALS[answer.state]);
  }

  private async claimOrWait(call: Call, claim: IdempotencyClaim): Promise<ClaimResult> {
    const { invocation } = call;
    const waitUntil =
      invocation.now + (this.settings.wait ?? (invocation.route ? 0 : DEFAULT_WAIT_MS));
    for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(LONGEST_POLL_MS, pollMs * 2)) {
      const signalled = { settled: false, wake: undefined as (() => void) | undefined };
      const stopWatching = this.watch(claim.key, () => {
        signalled.settled = true;
        signalled.wake?.();
      });
      try {
        const answer = await this.tryClaim(call, claim);
        const leftMs = waitUntil - invocation.now;
        if (answer.state !== 'running' || leftMs <= 0 || this.host.stopped) return answer;
        await sleep(call, signalled.settled ? 0 : Math.min(pollMs, leftMs), (wake) => {
          signalled.wake = wake;
          return undefined;
        });
      } finally {
        stopWatching();
      }
    }
  }

  private async tryClaim(call: Call, claim: IdempotencyClaim): Promise<ClaimResult> {
    let pending: Promise<ClaimResult> | undefined;
    try {
      return await unlessCancelled(call, () => (pending = this.client.claim(claim)));
    } catch (error) {
      if (!call.cancellation) return this.refuse(call, 'STORE_UNAVAILABLE', error);
      pending
        ?.then(({ state }) => (state === 'claimed' ? this.client.release(claim) : undefined))
        .catch(() => undefined);
      throw error;
    }
  }

  private watch(key: string, listener: () => void): () => void {
    const listeners = this.waiting.get(key) ?? new Set();
    this.waiting.set(key, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.waiting.delete(key);
    };
  }

  private async runOnce(
    call: Call,
    next: Next,
    claim: IdempotencyClaim,
    recovered: boolean,
  ): Promise<unknown> {
    const { invocation } = call;
    if (recovered) invocation.emit({ type: 'idempotent-recovered', policy: this.settings.name });
    invocation.operation = { id: claim.key, recovered };
    const runs = new ExclusiveRuns(call.work, invocation.operation, (error) => this.isFinal(error));
    if (!claim.takeOver) invocation.forbidsRetry = (error) => runs.uncertain || isUncertain(error);
    const inner = call.derive();
    inner.work = runs.work;

    this.host.workBegan();
    const stopRenewing = this.client.keepAlive(claim);
    const settle = (): Promise<void> => this.settle(claim, runs, stopRenewing);
    let result: Result;
    try {
      const content = await next(inner);
      result = { kind: runs.last?.kind === 'values' ? 'values' : 'value', content };
      runs.last = result;
    } catch (content) {
      result = { kind: 'error', content };
    }

    // A run that outlives its caller keeps the claim, and its result still counts.
    const settled = runs.running ? runs.running.then(settle) : settle();
    // A result in hand is the caller's, even if the deadline passes while it is being saved.
    if (!runs.running) await unlessCancelled(call, () => settled).catch(() => undefined);
    return deliver(result);
  }

  private async settle(
    claim: IdempotencyClaim,
    { last, uncertain }: ExclusiveRuns,
    stopRenewing: () => Promise<unknown> | undefined,
  ): Promise<void> {
    const done = (): void => {
      void stopRenewing();
      for (const wake of this.waiting.get(claim.key) ?? []) wake();
      this.host.workEnded();
    };
    if (last && (last.kind !== 'error' || this.isFinal(last.content))) {
      await this.client.save(claim, this.recordOf(last), done);
      return;
    }
    // A renewal that landed after this write would hold the key for another lease.
    await stopRenewing();
    await (uncertain ? this.client.leaveUnknown(claim) : this.client.release(claim));
    done();
  }

  private isFinal(error: unknown): boolean {
    const { host } = this;
    const { storeIf } = this.settings;
    const kind = host.classify(error);
    if (ownErrorIn(error) || kind === 'cancelled') return false;
    const chosen = storeIf && host.ask('storeIf', () => Boolean(storeIf(error)));
    return chosen ?? (kind === 'permanent' && isHttpException(error));
  }

  private recordOf(result: Result): string {
    return writeRecord(result, this.classes, this.settings.maxResultBytes, (reason) => {
      this.host.log.warnOnce(
        `A result of ${this.method} cannot be replayed, as ${reason}. ` +
          'Duplicates get RECORD_UNREADABLE. Return plain data, or classes with public fields.',
      );
    });
  }

  private replay(call: Call, record: string): unknown {
    let result: Result;
    try {
      result = readRecord(record, this.classes);
    } catch (error) {
      this.host.log.fault(`A stored result of ${this.method} cannot be replayed`, error);
      return this.refuse(call, 'RECORD_UNREADABLE', error);
    }
    call.invocation.answeredBy = 'replay';
    call.invocation.emit({ type: 'idempotent-replay', policy: this.settings.name });
    // What was stored is an answer, whatever its kind: no policy outside may retry or replace it.
    if (result.kind === 'error' && isObject(result.content)) permanent(result.content);
    return deliver(result);
  }

  private refuse(call: Call, problem: IdempotencyProblem, cause?: unknown): Promise<never> {
    return call.invocation.turnAway(new IdempotencyError(problem, this.settings.name, cause));
  }
}

function deliver({ kind, content }: Result): unknown {
  if (kind === 'error') throw content;
  return kind === 'values' ? from(content as unknown[]) : content;
}
