export type { Fault } from './fault.js';
export { passThrough, type PassThroughOptions } from './pass-through.js';
export { idempotencyStoreContract } from './store-contract.js';
export { resilienceTestKit, type ResilienceTestKit } from './test-kit.js';
