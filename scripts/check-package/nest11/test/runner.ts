export { expect, it, jest as timers } from '@jest/globals';
