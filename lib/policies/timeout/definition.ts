import type { InferOutput } from 'valibot';
import { definePolicy, type PolicyDefinition, warning } from '../../contract/index.js';
import type { TimeoutEvent } from './countdown.js';
import { idleLimit } from './idle.policy.js';
import { timeoutSchema, validateTimeout } from './timeout.options.js';
import { TimeLimit } from './timeout.policy.js';

const logTimeout = warning<TimeoutEvent>(
  ({ method, kind, timeoutMs }) => `${method} timed out after ${timeoutMs} ms (${kind})`,
);

function defineTimeout(kind: 'attempt' | 'total', caption: string): PolicyDefinition {
  return definePolicy<InferOutput<typeof timeoutSchema>, unknown, TimeoutEvent>({
    key: 'timeout',
    kind: `${kind}Timeout`,
    decorator: 'Timeout',
    schema: timeoutSchema,
    shorthand: 'attempt',
    validate: validateTimeout,
    create({ [kind]: limit, observe }, { label, keep }) {
      if (limit === undefined) return undefined;
      const policy = keep(() => new TimeLimit(label, kind)).configure(limit);
      policy.observes = observe === true;
      const settings = {
        limit,
        ...(observe && { observe }),
        get currentMs(): number {
          return policy.limitMs;
        },
      };
      if (policy.hangMs === undefined) return { policy, settings };
      const hangMs = { get: () => policy.hangMs, enumerable: true };
      return { policy, settings: Object.defineProperties(settings, { hangMs }) };
    },
    events: { timeout: logTimeout },
    caption: { label: caption, value: '{limit:ms}' },
  });
}

// One stage makes three links.
export const totalTimeout = defineTimeout('total', 'Total');
export const attemptTimeout = defineTimeout('attempt', 'Timeout');
export const idleTimeout = definePolicy({
  key: 'timeout',
  kind: 'idleTimeout',
  decorator: 'Timeout',
  schema: timeoutSchema,
  shorthand: 'attempt',
  create: ({ idle, attempt, total, observe = false }) =>
    idle === undefined
      ? undefined
      : {
          policy: idleLimit(idle, (attempt ?? total) === undefined, observe),
          settings: { limit: idle, ...(observe && { observe }) },
        },
  caption: { label: 'Idle', value: '{limit:ms}' },
});
