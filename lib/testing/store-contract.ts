import * as v from 'valibot';
import type { IdempotencyStore } from '../policies/idempotency/idempotency-store.js';
import { callback, flag, options, parse } from '../support/options.js';
import { claimRules } from './claim-rules.js';
import { expiryRules } from './expiry-rules.js';
import { stepRules } from './step-rules.js';
import { supportRules } from './support-rules.js';
import { transactionRules } from './transaction-rules.js';
import { Trial } from './trial.js';

export interface StoreContractOptions {
  /** Whether to check `transact` too. Default: false. */
  transactional?: boolean;
  /** Whether to check `checkpoint` too. Default: false. */
  steps?: boolean;
  /** Whether to check `inspect`, `find` and `overrule` too, with `checkpoint`. Default: false. */
  support?: boolean;
}

export interface ContractCase {
  readonly name: string;
  /** Rejects if the store breaks the rule. */
  readonly run: () => Promise<void>;
}

type CreateStore = () => IdempotencyStore | PromiseLike<IdempotencyStore>;

const schema = options({
  transactional: v.optional(flag, false),
  steps: v.optional(flag, false),
  support: v.optional(flag, false),
});

/**
 * The rules that every store must keep, as cases for any test runner. They run on real timers and
 * use random keys, so the store need not be empty.
 *
 * ```ts
 * for (const { name, run } of idempotencyStoreContract(() => new MyStore())) it(name, run);
 * ```
 */
export function idempotencyStoreContract(
  createStore: CreateStore,
  contractOptions: StoreContractOptions = {},
): ContractCase[] {
  const create = parse(callback<CreateStore>(), createStore, 'idempotencyStoreContract');
  const { transactional, steps, support } = parse(
    schema,
    contractOptions,
    'idempotencyStoreContract',
  );
  const rules = {
    ...claimRules,
    ...expiryRules,
    ...(transactional && transactionRules),
    ...(steps && stepRules),
    ...(support && supportRules),
  };
  return Object.entries(rules).map(([name, rule]) => ({
    name,
    run: async () => rule(new Trial(await create())),
  }));
}
