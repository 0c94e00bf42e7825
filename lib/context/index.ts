export { checkMayStream } from './attempt.js';
export * from './caller.js';
export { lostRaceReason } from './client.js';
export { currentCall, detach, markContext } from './current-call.js';
export type {
  Inbound,
  Outbound,
  ResponseHead,
  ResponseListener,
  ResponseWriter,
  WholeResponse,
} from './inbound.js';
export { itemsOf } from './iteration.js';
export { timeWait } from './measure.js';
export type { ProviderInfo } from './services.js';
export * from './shared-keys.js';
export { openTransaction, Transaction, transactionContext } from './transaction.js';
export { watchWrites, type Writes } from './write-watch.js';
