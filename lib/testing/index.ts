export {
  type ContractCase,
  idempotencyStoreContract,
  type StoreContractOptions,
} from './store-contract.js';
export type { Fault } from './fault.js';
export type { FailOptions, FaultOptions, HangOptions } from './fault.options.js';
export { resilienceTestKit, type ResilienceTestKit } from './test-kit.js';
