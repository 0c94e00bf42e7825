import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  type CircuitBreakerOptions,
  Resilience,
  type Preset,
  type ResilienceModuleOptions,
} from 'nestjs-ballast';
import { bootService } from './app.js';
import { advance, delay, track } from './async.js';

export const rejecting = (error: unknown) => () => Promise.reject(error);
export const down = () => Promise.reject(new Error('down'));
export const up = () => Promise.resolve('ok');
export const after = (ms: number, work: () => unknown) => () => delay(ms).then(work);

/** An application on fake time, whose one preset, `dep`, has these stages. */
export async function protect(dep: Preset, options: ResilienceModuleOptions = {}) {
  let runs = 0;
  @Injectable()
  class Client {
    @Resilience('dep')
    async call(work: () => unknown, _tenant?: string) {
      runs++;
      return work();
    }
  }
  const booted = await bootService(Client, { ...options, presets: { ...options.presets, dep } });
  jest.useFakeTimers();
  const start = (work: () => unknown, tenant?: string) => track(booted.service.call(work, tenant));
  /** Makes calls one after another, and gives the last. */
  const send = async (work: () => unknown, times = 1, tenant?: string) => {
    let last!: ReturnType<typeof start>;
    for (let n = 0; n < times; n++) {
      last = start(work, tenant);
      await advance();
    }
    return last;
  };
  return {
    ...booted,
    start,
    send,
    runs: () => runs,
    state: (tenant?: string) => booted.resilience.circuitBreaker('dep', tenant).state,
    execute: (work: () => unknown, signal?: AbortSignal) =>
      track(booted.resilience.preset('dep').execute(work, { signal })),
  };
}

export async function halfOpen(options: CircuitBreakerOptions = {}, openMs = 1000) {
  const app = await protect({
    circuitBreaker: { minimumCalls: 1, openDuration: openMs, ...options },
  });
  await app.send(down);
  await advance(openMs);
  return app;
}
