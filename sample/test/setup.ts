import { afterEach, vi } from 'vitest';

// The tests run on memory and the fakes. A shell's settings must never lead them to a real gateway.
for (const name of Object.keys(process.env)) {
  if (/_URL$|^(NODE_ENV|OPERATOR_PASSWORD|MAX_PENDING_ORDERS)$/.test(name)) process.env[name] = '';
}

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});
