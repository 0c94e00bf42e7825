import * as v from 'valibot';
import { name, options, parse } from '../core/options.js';
import type {
  ClaimResult,
  IdempotencyClaim,
  IdempotencyStore,
} from '../idempotency/idempotency-store.js';
import { EvictionCheck } from './eviction-check.js';
import { CLAIM, COMPLETE, RELEASE, RENEW } from './idempotency-scripts.js';
import type { RedisClient } from './redis-client.js';
import { type RunScript, type Script, scriptRunner } from './script-runner.js';

export interface RedisIdempotencyStoreOptions {
  /** Goes before each key. Default: `'ballast:idempotency:'`. */
  prefix?: string;
}

const schema = options({ prefix: v.optional(name, 'ballast:idempotency:') });

/** Keeps records in Redis: two round trips for a first call, and one for a replay. */
export class RedisIdempotencyStore implements IdempotencyStore {
  private readonly runScript: RunScript;
  private readonly prefix: string;
  private readonly eviction = new EvictionCheck();

  constructor(client: RedisClient, storeOptions: RedisIdempotencyStoreOptions = {}) {
    this.runScript = scriptRunner(client, 'RedisIdempotencyStore');
    this.prefix = parse(schema, storeOptions, 'RedisIdempotencyStore').prefix;
  }

  async claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    const args = [field(claim.fingerprint), ...lifetimes(claim), claim.takeOver ? '1' : '0'];
    if (!this.eviction.isDue()) return resultOf(await this.run(CLAIM, claim, args));
    const [answer, info] = (await this.run(CLAIM, claim, [...args, 'inspect'])) as unknown[];
    this.eviction.read(String(info));
    return resultOf(answer);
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

  private run(script: Script, { key, owner }: IdempotencyClaim, args: string[]): Promise<unknown> {
    return this.runScript(script, [this.prefix + key], [field(owner), ...args]);
  }
}

/** Spaces separate the stored fields. */
const field = encodeURIComponent;

function lifetimes({ leaseMs, ttlMs }: IdempotencyClaim): string[] {
  return [String(ttlMs), String(leaseMs + ttlMs)];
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
