import * as v from 'valibot';
import type {
  ClaimResult,
  IdempotencyClaim,
  IdempotencyStore,
} from '../policies/idempotency/idempotency-store.js';
import { name, options, parse } from '../support/options.js';
import { EvictionCheck } from './eviction-check.js';
import { CLAIM, COMPLETE, RELEASE, RENEW } from './idempotency-scripts.js';
import type { RedisClient } from './redis-client.js';
import { type RunScript, type Script, scriptRunner } from './script-runner.js';
import { setIfAbsent, type SetIfAbsent } from './set-if-absent.js';

export interface RedisIdempotencyStoreOptions {
  /** Goes before each key. Default: `'ballast:idempotency:'`. */
  prefix?: string;
}

/** Captures the fingerprint. idempotency-scripts.ts describes the format. */
const DONE = /^1 done \S* (\S*) /;

const schema = options({ prefix: v.optional(name, 'ballast:idempotency:') });

/** Keeps records in Redis: two round trips for a first call, and one for a replay. */
export class RedisIdempotencyStore implements IdempotencyStore {
  private readonly runScript: RunScript;
  private readonly setIfAbsent: SetIfAbsent;
  private readonly prefix: string;
  private readonly eviction = new EvictionCheck();

  constructor(client: RedisClient, storeOptions: RedisIdempotencyStoreOptions = {}) {
    this.runScript = scriptRunner(client, 'RedisIdempotencyStore');
    this.setIfAbsent = setIfAbsent(client);
    this.prefix = parse(schema, storeOptions, 'RedisIdempotencyStore').prefix;
  }

  /** A free key and a finished one need only a SET. The script decides every other case. */
  async claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    if (this.eviction.isDue()) return this.claimAndInspect(claim);
    const { key, owner, leaseMs, ttlMs } = claim;
    const fingerprint = field(claim.fingerprint);
    const value = `1 claimed ${field(owner)} ${fingerprint} ${ttlMs}`;
    const found = await this.setIfAbsent(this.prefix + key, value, leaseMs + ttlMs);
    if (found === null) return { state: 'claimed', recovered: false };
    const text = String(found);
    if (DONE.exec(text)?.[1] === fingerprint) return resultOf(text);
    return resultOf(await this.run(CLAIM, claim, termsOf(claim)));
  }

  async renew(claim: IdempotencyClaim): Promise<boolean> {
    return Number(await this.run(RENEW, claim, lifetimes(claim))) === 1;
  }

  async complete(claim: IdempotencyClaim, record: string): Promise<boolean> {
    return Number(await this.run(COMPLETE, claim, [String(claim.ttlMs), record])) === 1;
  }

  async release(claim: IdempotencyClaim): Promise<void> {
    await this.run(RELEASE, claim, []);
  }

  private async claimAndInspect(claim: IdempotencyClaim): Promise<ClaimResult> {
    const reply = await this.run(CLAIM, claim, [...termsOf(claim), 'inspect']);
    const [answer, info] = reply as unknown[];
    this.eviction.read(String(info));
    return resultOf(answer);
  }

  private run(script: Script, { key, owner }: IdempotencyClaim, args: string[]): Promise<unknown> {
    return this.runScript(script, [this.prefix + key], [field(owner), ...args]);
  }
}

/** Spaces separate the stored fields. */
const field = encodeURIComponent;

function lifetimes({ leaseMs, ttlMs }: IdempotencyClaim): string[] {
  return [String(ttlMs), String(leaseMs + ttlMs)];
}

function termsOf(claim: IdempotencyClaim): string[] {
  return [field(claim.fingerprint), ...lifetimes(claim), claim.takeOver ? '1' : '0'];
}

function resultOf(reply: unknown): ClaimResult {
  // A client may be set to give Buffers.
  const answer = String(reply);
  if (answer.startsWith('1 done ')) {
    return { state: 'done', record: answer.slice(answer.indexOf('\n') + 1) };
  }
  if (answer === 'claimed' || answer === 'recovered') {
    return { state: 'claimed', recovered: answer === 'recovered' };
  }
  if (answer === 'running' || answer === 'unknown' || answer === 'mismatch') {
    return { state: answer };
  }
  throw new Error(`Redis answered a claim with ${answer.slice(0, 80)}`);
}
