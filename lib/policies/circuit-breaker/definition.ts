import { definePolicy, type Log, type PolicyEvent, stateful } from '../../contract/index.js';
import { fleetLinkFor } from '../../fleet/fleet-link.js';
import { explain, quote } from '../../support/logging/log.js';
import { BreakerSync, type FleetBreakers } from './breaker-sync.js';
import { Breaker, type BreakerEvent } from './breaker.js';
import {
  circuitBreakerSchema,
  type CircuitBreakerSettings,
  validateCircuitBreaker,
} from './circuit-breaker.options.js';
import { breakerGuard } from './circuit-breaker.policy.js';
import { describeEvidence } from './circuit-open.error.js';
import { FleetBreaker } from './fleet-breaker.js';

function logChange(
  { policy, partition }: PolicyEvent,
  log: Log,
  level: 'log' | 'warn',
  change: string,
): void {
  const whose = partition === undefined ? '' : `for ${quote(partition)} `;
  log.stateChange(`Circuit breaker ${policy}`, level, whose + change);
}

/** Stops calling a dependency that keeps failing, and probes until it is back. */
export const circuitBreaker = definePolicy<CircuitBreakerSettings, Breaker, BreakerEvent>({
  key: 'circuitBreaker',
  decorator: 'CircuitBreaker',
  schema: circuitBreakerSchema,
  needsTimeout: true,
  needsContext: false,
  validate: validateCircuitBreaker,
  state: {
    create(settings, identity, moduleOptions) {
      const link = fleetLinkFor(settings, identity.services, moduleOptions);
      return link
        ? new FleetBreaker(settings, identity, BreakerSync.of(link))
        : new Breaker(settings, identity);
    },
    except: ['recordIf'],
  },
  create(settings, { states, services, moduleOptions }) {
    const link = fleetLinkFor(settings, services, moduleOptions);
    if (link) BreakerSync.of(link).follow(states as unknown as FleetBreakers);
    // Without room, every breaker that is kept is open, and that says nothing of a new partition.
    return {
      policy: stateful(states, settings, breakerGuard(settings.recordIf), (call, next) =>
        next(call),
      ),
    };
  },
  events: {
    'circuit-open': (event, log) => {
      const { reason, error } = event;
      const last = error === undefined ? '' : `, ${explain(error, 200)}`;
      logChange(event, log, 'warn', `opened (${reason})${describeEvidence(event)}${last}`);
    },
    'circuit-closed': (event, log) => {
      logChange(event, log, 'log', 'closed');
    },
  },
  inspect: {
    section: 'circuitBreakers',
    read: ({ state, settings }) => ({ state, critical: settings.critical }),
    metric: 'circuit_breaker',
    gauges: {
      state: {
        description: 'Breakers, or partitions, in each state',
        values: ['closed', 'open', 'half-open'],
      },
    },
    health: ['state'],
    trouble: {
      name: 'open',
      status: ({ state, settings }) =>
        state !== 'open' ? undefined : settings.critical ? 'down' : 'degraded',
    },
  },
  caption: { label: 'Breaker', value: '{failureRateThreshold}%' },
});
