import { definePolicy, type Placement, type ScopeFunction } from '../../contract/index.js';
import { coalesceSchema, type CoalesceSettings } from './coalesce.options.js';
import { type CoalesceEvent, Coalescer, SharedRuns } from './coalesce.policy.js';

function check({ key }: CoalesceSettings, { method, siblings }: Placement): string | undefined {
  if (!method)
    return 'only the calls of a method can be shared. Put @Coalesce on the method that makes this one.';
  if (siblings.idempotent) return '@Idempotent already runs the method once for each key.';
  if (method.returns === 'observable')
    return 'a generator or an Observable cannot be shared. Return a promise, or use share().';
  if (method.takesResponse)
    return 'a route that takes @Res() answers only its own request. Return the result instead.';
  if (method.write ?? method.isEventHandler) {
    return `each call of ${method.write ? `a ${method.write}` : 'an event handler'} has its own effect. Put @Coalesce on the read that it makes.`;
  }
  return (key ?? method.inputs)
    ? undefined
    : 'option "key" is required outside a route, as in { key: (id) => id }.';
}

/** Lets concurrent calls with one key share one run. */
export const coalesce = definePolicy<CoalesceSettings, SharedRuns, CoalesceEvent>({
  key: 'coalesce',
  decorator: 'Coalesce',
  schema: coalesceSchema,
  check,
  state: { create: (_settings, identity) => new SharedRuns(identity), only: [] },
  create(settings, { method, states, moduleOptions }) {
    if (method?.transport === 'http') method.bindToRequest();
    const scope = moduleOptions.scope as ScopeFunction | undefined;
    const rules = { key: settings.key, scope, inputs: method?.inputs, isPublic: settings.public };
    return states.single && { policy: new Coalescer(settings, rules, states.single) };
  },
  inspect: {
    section: 'coalescers',
    read: ({ all, waiting }) => ({ running: all.size, waiting }),
    metric: 'coalesce',
    gauges: {
      running: { description: 'Shared runs that are under way' },
      waiting: { description: 'Calls that wait for them' },
    },
    health: ['running', 'waiting'],
    // The meter shows the share of calls that need no run of their own.
    summarise: ({ all, waiting }) => ({
      text: `${waiting} waiting for ${all.size} running`,
      load: waiting && 1 - all.size / waiting,
    }),
  },
});
