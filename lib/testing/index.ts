export type { Fault } from './fault.js';
export { idempotencyStoreContract } from './store-contract.js';
export { resilienceTestKit, type ResilienceTestKit } from './test-kit.js';
