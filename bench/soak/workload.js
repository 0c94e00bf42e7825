import { setImmediate } from 'node:timers/promises';
import { NotFoundException } from '@nestjs/common';
import * as ballast from 'nestjs-ballast';
import { defer, firstValueFrom, Observable } from 'rxjs';
import { decorate } from '../overhead/contenders.js';

const { Bulkhead, CircuitBreaker, currentCall, Fallback, Hedge, Idempotent } = ballast;
const { Coalesce, OutboundRateLimit, Retry, Signal, Timeout } = ballast;

const TIMEOUT_MS = 20;
/** A few tenants are busy enough to queue and be limited, and one of them is always down. */
const BUSY_TENANTS = 4;

const reset = () => Object.assign(new Error('reset'), { code: 'ECONNRESET' });

function hangUntilAborted() {
  const { signal } = currentCall();
  return new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
}

/** A service with every policy, and a function that makes one random call to it. */
export function workload(partitions, random) {
  async function dependency(tenant) {
    const luck = random();
    if (tenant === 0 || luck < 0.03) throw reset();
    if (luck < 0.05) throw new NotFoundException();
    if (luck < 0.052) return hangUntilAborted();
    // It never ends, and ignores its signal.
    if (luck < 0.053) return new Promise(() => undefined);
    return luck < 0.3 ? setImmediate(tenant) : tenant;
  }

  class Service {
    read(tenant) {
      return dependency(tenant);
    }

    search(tenant) {
      return dependency(tenant);
    }

    watch(tenant) {
      return defer(() => dependency(tenant));
    }

    pay(tenant) {
      return this.read(tenant);
    }
  }

  const partitionBy = (tenant) => tenant;
  const breaker = () => CircuitBreaker({ name: 'dependency', partitionBy, openDuration: 200 });
  const bulkhead = () =>
    Bulkhead({ name: 'dependency', partitionBy, maxConcurrent: 2, maxQueue: 2, reclaimAfter: 50 });
  Signal()(Service.prototype, 'read', 1);
  decorate(Service, 'read', [
    Fallback({ stale: '1m', key: partitionBy }),
    Coalesce({ key: partitionBy }),
    Retry({ partitionBy, backoff: { delay: 2 } }),
    breaker(),
    bulkhead(),
    Timeout({ attempt: TIMEOUT_MS, total: 3 * TIMEOUT_MS }),
  ]);
  decorate(Service, 'search', [
    Fallback({ value: -1 }),
    Hedge({ partitionBy, delay: 5 }),
    OutboundRateLimit({ partitionBy, limit: 20, interval: 100, maxWait: 10 }),
    Timeout({ attempt: { min: 5, max: TIMEOUT_MS } }),
  ]);
  Reflect.defineMetadata('design:returntype', Observable, Service.prototype, 'watch');
  decorate(Service, 'watch', [breaker(), bulkhead(), Timeout(TIMEOUT_MS)]);
  decorate(Service, 'pay', [Idempotent({ key: partitionBy, ttl: '100ms' }), Timeout('1s')]);

  const longLived = new AbortController().signal;
  function abandonedRead(service, tenant) {
    const caller = new AbortController();
    const result = service.read(tenant, caller.signal);
    caller.abort();
    return result;
  }

  let next = 0;
  function call(service) {
    const tenant = random() < 0.1 ? Math.floor(random() * BUSY_TENANTS) : next++ % partitions;
    const kind = random();
    if (kind < 0.01) return abandonedRead(service, tenant);
    if (kind < 0.55) return service.read(tenant, kind < 0.2 ? longLived : undefined);
    if (kind < 0.75) return service.search(tenant);
    return kind < 0.9 ? firstValueFrom(service.watch(tenant)) : service.pay(tenant);
  }
  return { Service, call };
}
