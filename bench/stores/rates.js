import 'reflect-metadata';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Idempotent, ResilienceModule } from 'nestjs-ballast';
import { bidFor, callsOf, median, newKey, RESULT } from './workload.js';

const AT_ONCE = 32;

export async function perSecond(bids, call, atOnce = AT_ONCE) {
  const queue = bids.values();
  const startedAt = performance.now();
  const lanes = Array.from({ length: atOnce }, async () => {
    for (const bid of queue) await call(bid);
  });
  await Promise.all(lanes);
  return (1000 * bids.length) / (performance.now() - startedAt);
}

export async function bootPayments(store, work = () => RESULT) {
  class Payments {
    async charge() {
      return work();
    }
  }
  const { prototype } = Payments;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'charge');
  const decorators = [Idempotent({ key: (key) => key })];
  Object.defineProperty(
    prototype,
    'charge',
    Reflect.decorate(decorators, prototype, 'charge', plain),
  );
  Injectable()(Payments);

  class BenchModule {}
  const imports = [ResilienceModule.forRoot({ idempotency: { store } })];
  Module({ imports, providers: [Payments] })(BenchModule);
  const app = await NestFactory.createApplicationContext(BenchModule, { logger: ['error'] });
  return { app, payments: app.get(Payments) };
}

/** Contenders take turns within each round, so that a noisy moment hits them alike. */
export async function compare({ store, plain, ping }, { rounds, calls }) {
  const { app, payments } = await bootPayments(store);
  const charge = ({ key }) => payments.charge(key);
  const contenders = Object.entries({
    store: callsOf(store),
    plain,
    empty: { first: () => ping().then(ping), replay: ping },
    decorated: { first: charge, replay: charge },
  });

  const samples = { first: {}, replay: {} };
  // The rounds before 1 warm up.
  for (let round = 1 - rounds; round <= rounds; round++) {
    for (const [name, contender] of contenders) {
      const bids = Array.from({ length: calls }, () => bidFor(newKey()));
      for (const call of ['first', 'replay']) {
        const rate = await perSecond(bids, contender[call]);
        if (round > 0) (samples[call][name] ??= []).push(rate);
      }
    }
  }
  await app.close();

  const medians = (byName) =>
    Object.fromEntries(Object.entries(byName).map(([name, rates]) => [name, median(rates)]));
  return { first: medians(samples.first), replay: medians(samples.replay) };
}
