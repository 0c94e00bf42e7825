import { ConflictException, NotFoundException } from '@nestjs/common';
import * as v from 'valibot';
import {
  currentCall,
  type PolicyEvent,
  ResilienceConfigError,
  type Services,
} from '../../../contract/index.js';
import { either, options, parse, parsed, wholeNumber } from '../../../support/options.js';
import { isObject } from '../../../util/objects.js';
import type { StoredKey } from '../idempotency-store.js';
import { IdempotencyError } from '../idempotency.error.js';
import type { IdempotentSettings } from '../idempotency.options.js';
import { hashOfKey } from '../identify.js';
import { detailsIn, nameTag } from '../label.js';
import type { RecordSerializer } from '../record-serializer.js';
import type { StoreClient } from '../store-client.js';
import { type KeyStatus, statusOf, stepsOf } from './key-status.js';
import { overrule, searchable, type SearchableStore } from './searchable.js';
import type { UnknownKeys } from './unknown-keys.js';

export type { KeyStatus };

type Text = string | number | bigint;

/** Names a key as its caller did, or by the `id` that a status or an event gives. */
export type KeyAddress =
  | {
      readonly key: Text;
      /** On a route, whose key it is. Default: nobody's. */
      readonly scope?: Text | object | null;
      /** `null` for none. Default: the tenant of the code that asks. */
      readonly tenant?: Text | null;
      /** The injection token, with `perInstance`. Default: none. */
      readonly instance?: string;
    }
  | { readonly id: string };

/** Looks at the keys of one namespace, and settles those whose outcome is unknown. */
export interface IdempotencyHandle {
  inspect(address: KeyAddress): Promise<KeyStatus | undefined>;
  /** The keys whose outcome is unknown. It scans the store. */
  unknown(query?: {
    /** How many to list, up to 1,000. Default: 100. */
    limit?: number | string;
  }): Promise<KeyStatus[]>;
  /** Says that the work did happen. Every repeat then gets `value` as the method's result. */
  resolve(address: KeyAddress, value: unknown): Promise<void>;
  /** Says that what was in doubt did not happen. A repeat then runs, after any finished steps. */
  release(address: KeyAddress): Promise<void>;
}

export type SupportEvent = PolicyEvent & {
  readonly type: 'idempotent-resolved' | 'idempotent-released';
  readonly id: string;
};

const text = parsed('a string or a number', (input) =>
  (typeof input === 'string' && input !== '') || typeof input === 'bigint' || Number.isFinite(input)
    ? (input as Text).toString()
    : undefined,
);
const byKey = options({
  key: text,
  scope: v.nullish(either(isObject, v.unknown(), text)),
  tenant: v.nullish(text),
  instance: v.optional(text),
});
const byId = parsed('64 hex digits', (input) =>
  typeof input === 'string' && /^[\da-f]{64}$/.test(input.trim()) ? input.trim() : undefined,
);
const listQuery = options({ limit: v.optional(wholeNumber(1, 1000), 100) });

export class KeyAdmin implements IdempotencyHandle {
  private readonly where: string;

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly client: StoreClient,
    private readonly records: RecordSerializer,
    private readonly unknownKeys: UnknownKeys,
    private readonly services: Services,
    private readonly method: string,
  ) {
    this.where = `idempotency("${settings.name}")`;
  }

  async inspect(address: KeyAddress): Promise<KeyStatus | undefined> {
    const [first] = await this.lookUp(address);
    return first && statusOf(...first);
  }

  async unknown(query = {}): Promise<KeyStatus[]> {
    const { limit } = parse(listQuery, query, `${this.where}.unknown`);
    const found = new Map<string, KeyStatus>();
    for await (const id of this.store.find(nameTag(this.settings.name), 'unknown')) {
      const status = await this.inspect({ id });
      if (status?.state === 'unknown') found.set(id, status);
      if (found.size >= limit) break;
    }
    return [...found.values()].sort((a, b) => Number(a.startedAt) - Number(b.startedAt));
  }

  async resolve(address: KeyAddress, value: unknown): Promise<void> {
    if (this.settings.http?.handlerSends) {
      const problem =
        'the route takes @Res(), so a value cannot be its answer. If the work happened, leave the key as it is.';
      throw new ResilienceConfigError(`${this.where}.resolve`, problem);
    }
    return this.settle(address, 'idempotent-resolved', (stored) => {
      const steps = stepsOf(stored);
      return this.records.writeWhole(value, {
        caller: detailsIn(stored.label).caller,
        steps: steps.length > 0 ? steps : undefined,
      });
    });
  }

  release(address: KeyAddress): Promise<void> {
    return this.settle(address, 'idempotent-released');
  }

  private get store(): SearchableStore {
    return searchable(this.settings.store, this.where);
  }

  private async settle(
    address: KeyAddress,
    type: SupportEvent['type'],
    recordFor?: (stored: StoredKey) => string,
  ): Promise<void> {
    const { name, ttl } = this.settings;
    const found = await this.lookUp(address);
    const [first] = found;
    if (!first) {
      const problem =
        'there is no such key. On a route, give its `scope` too; or give the `id` from unknown().';
      throw new NotFoundException(`${this.where}: ${problem}`);
    }
    // A late result may have come since the operator looked.
    if (first[1].state === 'done')
      throw new ConflictException(`${this.where}: the key has a result by now.`);

    const record = recordFor?.(first[1]);
    for (const [id, stored] of found.filter(([, it]) => it.state !== 'done')) {
      const write = (): Promise<boolean> => overrule(this.store, id, stored, ttl, record);
      const isSettled = stored.state !== 'running' && (await this.client.bounded(write));
      if (!isSettled && id === first[0]) throw new IdempotencyError('KEY_IN_USE', name);
      this.unknownKeys.delete(id);
    }
    const event: SupportEvent = { type, policy: name, id: first[0] };
    this.services.emit({ ...event, method: this.method });
  }

  /** What the store has under the key, and then under the names that `previous` gives it. */
  private async lookUp(address: KeyAddress): Promise<[id: string, stored: StoredKey][]> {
    const { store } = this;
    const found = new Map<string, StoredKey>();
    const read = (id: string): Promise<StoredKey | undefined> =>
      this.client.bounded(() => store.inspect(id));
    for (const given of this.idsOf(address)) {
      const named = await read(given);
      const id = (named && detailsIn(named.label).mirrorOf) ?? given;
      const stored = id === given ? named : await read(id);
      if (named && !stored) found.set(given, named);
      if (!stored) continue;
      found.set(id, stored);
      for (const other of detailsIn(stored.label).mirrors ?? []) {
        const mirror = await read(other);
        if (mirror && detailsIn(mirror.label).mirrorOf === id) found.set(other, mirror);
      }
    }
    return [...found];
  }

  private idsOf(address: KeyAddress): Set<string> {
    if (isObject(address) && 'id' in address)
      return new Set([parse(byId, address.id, `${this.where}: the id`)]);
    const { name, previous = [] } = this.settings;
    const given = parse(byKey, address, this.where);
    const tenant = given.tenant === undefined ? currentCall().tenant : (given.tenant ?? undefined);
    // A key from before `tenant` or `perInstance` may be another's, and has to be named as such.
    const names = [name, ...previous.map((it) => it.name ?? name)];
    return new Set(names.map((it) => hashOfKey(it, { ...given, tenant })));
  }
}
