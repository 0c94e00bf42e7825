import { applyDecorators, Injectable } from '@nestjs/common';
import { currentCall, Idempotent, type IdempotentOptions, Retry } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { failure } from '../support/async.js';

export const refused = () => Object.assign(new Error('refused'), { code: 'ECONNREFUSED' });
export const retries = () => Retry({ attempts: 3, backoff: () => 0, budget: false });
export const step = <T>(name: string, fn: (key: string) => T) => currentCall().step(name, fn);
export const codeOf = async (call: Promise<unknown>) =>
  (await failure(call)).code?.replace('IDEMPOTENCY_', '');

interface Setup extends IdempotentOptions {
  decorators?: any[];
  module?: object;
  body?: (...args: any[]) => unknown;
}

/** One instance of a service that reserves, charges and ships. `faults` stand in for a step, once each. */
export async function shop(store, { decorators = [], module, body, ...options }: Setup = {}) {
  const ran: string[] = [];
  const keys: Record<string, string> = {};
  const faults: Record<string, (() => unknown) | undefined> = {};
  const take = (name: string) =>
    step(name, async (key) => {
      ran.push(currentCall().recovered ? `${name} (recovered)` : name);
      keys[name] = key;
      const fault = faults[name];
      faults[name] = undefined;
      await fault?.();
      return { [name]: new Date(0), secret: `${name}-result` };
    });

  @Injectable()
  class Checkout {
    @applyDecorators(...decorators)
    @Idempotent({ name: 'checkout', key: (id) => id, ...options })
    async order(id: unknown = 'order-1', ...args: unknown[]): Promise<any> {
      if (body) return body(id, ...args);
      return [await take('reserve'), await take('charge'), await take('ship')];
    }
  }
  const booted = await bootService(Checkout, {
    idempotency: { store, storeTimeout: '20s', ...module },
  });
  const order = (id: unknown = 'order-1', ...args: unknown[]) => booted.service.order(id, ...args);
  return {
    ...booted,
    order,
    ran,
    keys,
    faults,
    support: booted.resilience.idempotency('checkout'),
  };
}

export const RESULT = ['reserve', 'charge', 'ship'].map((name) => ({
  [name]: new Date(0),
  secret: `${name}-result`,
}));
