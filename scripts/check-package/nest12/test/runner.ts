export { expect, it, vi as timers } from 'vitest';
