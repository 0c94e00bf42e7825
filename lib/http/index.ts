export { createFetch } from './create-fetch.js';
export type { FetchOptions } from './fetch.options.js';
export { getFetchToken, InjectFetch, ResilientHttpModule } from './resilient-http.module.js';
