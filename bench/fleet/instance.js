import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { ResilienceModule, ResilienceService } from 'nestjs-ballast';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-ballast/health';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import { createClient } from 'redis';
import { seededRandom } from '../lab/random.js';
import { now } from './clock.js';

const ignore = () => undefined;

async function connect(url, index) {
  if (index % 2 === 1) {
    const client = await createClient({ url }).on('error', ignore).connect();
    return { client, disconnect: () => client.destroy() };
  }
  const client = new Redis(url).on('error', ignore);
  await client.ping();
  return { client, disconnect: () => client.disconnect() };
}

/** One application with a connection of its own. Each preset stands for a dependency. */
export class Instance {
  #events = [];
  #calls = [];
  #timer;

  static async start({ url, index, presets, options }) {
    const { client, disconnect } = await connect(url, index);
    const distributedState = new RedisDistributedState(client, options);
    class AppModule {}
    const resilience = ResilienceModule.forRoot({ distributedState, presets });
    Module({ imports: [resilience, ResilienceHealthModule] })(AppModule);
    const settings = { logger: false, abortOnError: false };
    const app = await NestFactory.createApplicationContext(AppModule, settings);
    return new Instance(app, Object.keys(presets), seededRandom(index + 1), disconnect);
  }

  constructor(app, names, random, disconnect) {
    Object.assign(this, { app, names, random, disconnect });
    this.resilience = app.get(ResilienceService);
    this.resilience.events$.subscribe(({ type, method }) => {
      if (!method) this.#events.push({ type, at: now() });
    });
  }

  /** Replaces the load: random arrivals, however slowly they are answered. */
  load({ perSecond = 0, ...behaviour } = {}) {
    clearTimeout(this.#timer);
    if (perSecond === 0) return;
    const gap = () => (-1000 * Math.log(this.random())) / perSecond;
    let dueAt = now() + gap();
    const arrive = () => {
      for (; dueAt <= now(); dueAt += gap()) void this.#call(behaviour);
      this.#timer = setTimeout(arrive, dueAt - now());
    };
    arrive();
  }

  /** Starts calls all at once, and does not wait for them. */
  burst({ size, ...behaviour }) {
    for (let call = 0; call < size; call++) void this.#call(behaviour);
  }

  /** Trips or resets the first dependency's breaker, and says when. */
  order(what) {
    const at = now();
    this.resilience.circuitBreaker(this.names[0])[what]();
    return at;
  }

  /** Every change of state so far. */
  events() {
    return this.#events;
  }

  /** Every call so far. One that was turned away has no `startedAt`; one under way, no `outcome`. */
  calls() {
    return this.#calls;
  }

  wallClock() {
    return Date.now();
  }

  health() {
    return this.app.get(ResilienceHealthIndicator).check().resilience;
  }

  async stop() {
    this.load();
    await this.app.close();
    this.disconnect();
  }

  async #call({ workMs = 0, failureRate = 0 }) {
    const call = { at: now() };
    const name = this.names[this.#calls.push(call) % this.names.length];
    const work = async () => {
      call.startedAt = now();
      if (workMs > 0) await sleep(workMs);
      call.endedAt = now();
      if (this.random() < failureRate) throw Object.assign(new Error('down'), { status: 503 });
    };
    const result = this.resilience.preset(name).execute(work);
    call.outcome = await result.then(
      () => 'ok',
      (error) => error.code ?? error.message,
    );
  }
}
