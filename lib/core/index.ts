export { createHooks, proceed } from './admission.js';
export { isAbortSignal } from './caller-signal.js';
export { CompositePolicy } from './chain.js';
export { backgroundTimer, hasFakeTimers, MAX_TIMER_MS, now } from './clock.js';
export type * from './contract.js';
export type { Key } from './key.js';
