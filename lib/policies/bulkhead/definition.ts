import {
  type Call,
  definePolicy,
  type Next,
  stateful,
  type Step,
  warning,
} from '../../contract/index.js';
import { fleetLinkFor } from '../../fleet/fleet-link.js';
import { bulkheadSchema, type BulkheadSettings, validateBulkhead } from './bulkhead.options.js';
import {
  type BulkheadEvent,
  observeSlot,
  rejectAsFull,
  reportAsFull,
  takeSlot,
} from './bulkhead.policy.js';
import { takeFleetSlot } from './fleet-bulkhead.policy.js';
import { Slots } from './slots.js';

/** Bounds how much work runs at once, so that one slow dependency cannot take everything. */
export const bulkhead = definePolicy<BulkheadSettings, Slots, BulkheadEvent>({
  key: 'bulkhead',
  decorator: 'Bulkhead',
  schema: bulkheadSchema,
  shorthand: 'maxConcurrent',
  stackable: true,
  needsTimeout: true,
  validate: validateBulkhead,
  state: { create: (settings, identity) => new Slots(settings, identity) },
  create(settings, { states, services, moduleOptions }) {
    if (settings.observe) {
      return {
        policy: stateful(states, settings, observeSlot, (call, next, partition) =>
          reportAsFull({ ...states.identity, partition }, call, next),
        ),
      };
    }
    const link = fleetLinkFor(settings, services, moduleOptions);
    const guard = link ? takeFleetSlot.bind(null, link) : takeSlot;
    const withoutRoom = (call: Call, _next: Next, partition: string): Step =>
      rejectAsFull({ ...states.identity, partition }, call);
    return { policy: stateful(states, settings, guard, withoutRoom) };
  },
  events: {
    'bulkhead-rejected': warning(({ policy }) => `Bulkhead ${policy} is full and turns calls away`),
    'bulkhead-reclaimed': warning(
      ({ method }) => `${method} ignores its signal; its slot was taken back`,
    ),
  },
  inspect: {
    section: 'bulkheads',
    read: ({ active, queued, limit, saturated, adaptive }) => {
      const baselineMs = adaptive?.baselineMs;
      return { active, queued, limit, saturated, ...(baselineMs !== undefined && { baselineMs }) };
    },
    metric: 'bulkhead',
    gauges: {
      active: { description: 'Slots in use' },
      queued: { description: 'Calls that wait for a slot' },
      limit: { description: 'Slots in all' },
      saturated: { description: 'Bulkheads, or partitions, that would turn a call away' },
    },
    health: ['active', 'queued', 'limit'],
    trouble: { name: 'saturated', status: ({ saturated }) => (saturated ? 'degraded' : undefined) },
  },
  caption: {
    label: 'Bulkhead',
    value: '{maxConcurrent}',
    wait: { what: 'queue', option: 'queueTimeout' },
  },
});
