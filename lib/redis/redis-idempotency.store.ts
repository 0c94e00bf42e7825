import * as v from 'valibot';
import {
  claimed,
  type ClaimResult,
  type IdempotencyClaim,
  type IdempotencyStore,
  type StoredKey,
} from '../policies/idempotency/idempotency-store.js';
import { name, options, parse } from '../support/options.js';
import { EvictionCheck } from './eviction-check.js';
import {
  CHECKPOINT,
  CLAIM,
  COMPLETE,
  FIND,
  FULL_KEY,
  INSPECT,
  OVERRULE,
  RELEASE,
  RENEW,
} from './idempotency-scripts.js';
import { primariesOf } from './primaries.js';
import type { RedisClient } from './redis-client.js';
import { type RunScript, type Script, scriptRunner } from './script-runner.js';
import { setIfAbsent, type SetIfAbsent } from './set-if-absent.js';

export interface RedisIdempotencyStoreOptions {
  /** Goes before each key. Default: `'ballast:idempotency:'`. */
  prefix?: string;
}

/** Captures the fingerprint. idempotency-scripts.ts describes the format. */
const DONE = /^1 done \S* (\S*) /;
const HEADER = /^1 (\S+) (\S*) \S* (\d+) ?([^\n]*)\n?/;
const HASH_LENGTH = 64;

const schema = options({ prefix: v.optional(name, 'ballast:idempotency:') });

/** Keeps records in Redis: two round trips for a first call, and one for a replay. */
export class RedisIdempotencyStore implements IdempotencyStore {
  private readonly runScript: RunScript;
  private readonly setIfAbsent: SetIfAbsent;
  private readonly prefix: string;
  private readonly eviction = new EvictionCheck();

  constructor(
    private readonly client: RedisClient,
    storeOptions: RedisIdempotencyStoreOptions = {},
  ) {
    this.runScript = scriptRunner(client, 'RedisIdempotencyStore');
    this.setIfAbsent = setIfAbsent(client);
    this.prefix = parse(schema, storeOptions, 'RedisIdempotencyStore').prefix;
  }

  /** A free key and a finished one need only a SET. The script decides every other case. */
  async claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    if (this.eviction.isDue()) return this.claimAndInspect(claim);
    const { key, owner, leaseMs, ttlMs } = claim;
    const fingerprint = field(claim.fingerprint);
    const value = `1 claimed ${field(owner)} ${fingerprint} ${ttlMs}${labelOf(claim)}`;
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
    return Number(await this.run(COMPLETE, claim, resultArguments(claim, record))) === 1;
  }

  async release(claim: IdempotencyClaim): Promise<void> {
    await this.run(RELEASE, claim, []);
  }

  async checkpoint(claim: IdempotencyClaim, steps: readonly string[]): Promise<boolean> {
    return Number(await this.run(CHECKPOINT, claim, [`\n${steps.join('\n')}`])) === 1;
  }

  async inspect(key: string): Promise<StoredKey | undefined> {
    const reply = (await this.runScript(INSPECT, [this.prefix + key], [])) as unknown[];
    return reply.length > 0 ? storedKeyOf(String(reply[0]), Number(reply[1])) : undefined;
  }

  /** It scans every key of every primary, so that no call has an index to keep. */
  async *find(tag: string, state?: 'unknown'): AsyncIterable<string> {
    const prefix = String(await this.runScript(FULL_KEY, [this.prefix], [])).replace(
      /[*?[\]\\]/g,
      '\\$&',
    );
    const query = [prefix + '?'.repeat(HASH_LENGTH), tag, ...(state ? [state] : [])];
    for (const primary of await primariesOf(this.client)) {
      const run = scriptRunner(primary, 'RedisIdempotencyStore');
      let cursor = '0';
      do {
        const [next, ...keys] = (await run(FIND, [], [cursor, ...query])) as unknown[];
        yield* keys.map((key) => String(key).slice(-HASH_LENGTH));
        cursor = String(next);
      } while (cursor !== '0');
    }
  }

  async overrule(claim: IdempotencyClaim, seenOwner: string, record?: string): Promise<boolean> {
    const result = record === undefined ? [] : resultArguments(claim, record);
    return Number(await this.run(OVERRULE, claim, [field(seenOwner), ...result])) === 1;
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
  return [
    field(claim.fingerprint),
    ...lifetimes(claim),
    claim.takeOver ? '1' : '0',
    labelOf(claim),
  ];
}

function labelOf({ label }: IdempotencyClaim): string {
  return label ? ` ${label}` : '';
}

function resultArguments(claim: IdempotencyClaim, record: string): string[] {
  return [String(claim.ttlMs), `${labelOf(claim)}\n${record}`];
}

function storedKeyOf(value: string, expiresInMs: number): StoredKey {
  const [header = '', state, owner = '', ttlMs, label = ''] = HEADER.exec(value) ?? [];
  const rest = value.slice(header.length);
  const common = { owner: decodeURIComponent(owner), label, expiresInMs };
  if (state === 'done') return { ...common, state, steps: [], record: rest };
  const steps = rest ? rest.split('\n') : [];
  if (state === 'failed') return { ...common, state, steps };
  return { ...common, state: expiresInMs > Number(ttlMs) ? 'running' : 'unknown', steps };
}

function resultOf(reply: unknown): ClaimResult {
  // A client may be set to give Buffers.
  const answer = String(reply);
  if (answer.startsWith('1 done ')) {
    return { state: 'done', record: answer.slice(answer.indexOf('\n') + 1) };
  }
  const [state, ...steps] = answer.split('\n');
  if (state === 'claimed' || state === 'recovered') return claimed(state === 'recovered', steps);
  if (answer === 'running' || answer === 'unknown' || answer === 'mismatch') {
    return { state: answer };
  }
  throw new Error(`Redis answered a claim with ${answer.slice(0, 80)}`);
}
