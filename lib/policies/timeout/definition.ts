import { definePolicy, type PolicyDefinition } from '../../contract/index.js';
import { idleLimit } from './idle.policy.js';
import { timeoutSchema, validateTimeout } from './timeout.options.js';
import { TimeLimit } from './timeout.policy.js';

function defineTimeout(kind: 'attempt' | 'total', caption: string): PolicyDefinition {
  return definePolicy({
    key: 'timeout',
    kind: `${kind}Timeout`,
    decorator: 'Timeout',
    schema: timeoutSchema,
    shorthand: 'attempt',
    validate: validateTimeout,
    create({ [kind]: limit }, { label, keep }) {
      if (limit === undefined) return undefined;
      const policy = keep(() => new TimeLimit(label, kind)).configure(limit);
      const settings = {
        limit,
        get currentMs(): number {
          return policy.limitMs;
        },
      };
      if (policy.hangMs === undefined) return { policy, settings };
      const hangMs = { get: () => policy.hangMs, enumerable: true };
      return { policy, settings: Object.defineProperties(settings, { hangMs }) };
    },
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
  create: ({ idle, attempt, total }) =>
    idle === undefined
      ? undefined
      : { policy: idleLimit(idle, (attempt ?? total) === undefined), settings: { limit: idle } },
  caption: { label: 'Idle', value: '{limit:ms}' },
});
