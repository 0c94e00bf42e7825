export type BackendName = 'catalog' | 'recommendations' | 'recently-viewed' | 'gateway';

/** Where each backend listens. */
export type BackendUrls = Record<BackendName, string>;

export const BACKEND_URLS = Symbol('BACKEND_URLS');
