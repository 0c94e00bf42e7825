export { createFetch } from './create-fetch.js';
export type { FetchOptions } from './fetch.options.js';
export {
  getFetchToken,
  InjectFetch,
  type ResilientHttpAsyncOptions,
  ResilientHttpModule,
} from './resilient-http.module.js';
