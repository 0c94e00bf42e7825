export {
  type ContractCase,
  idempotencyStoreContract,
  type StoreContractOptions,
} from './store-contract.js';
