// An application on one copy of the package, with a library in it that uses the other.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { describe, it } from 'node:test';
import { Controller, Get, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

const require = createRequire(import.meta.url);

async function copyBy(load) {
  const copy = {};
  for (const path of ['', '/health', '/http', '/testing']) {
    Object.assign(copy, await load(`nestjs-ballast${path}`));
  }
  return copy;
}

const esm = await copyBy((specifier) => import(specifier));
const cjs = await copyBy(require);

function decorate({ prototype }, key, ...decorators) {
  const descriptor = Object.getOwnPropertyDescriptor(prototype, key);
  Object.defineProperty(prototype, key, Reflect.decorate(decorators, prototype, key, descriptor));
}

const refused = () => Object.assign(new Error('refused'), { code: 'ECONNREFUSED' });
const never = () => new Promise(() => {});
const retry = ({ RetryPolicy }) => new RetryPolicy({ backoff: { delay: 1 } });

/** How often `work` runs under that copy's retry. */
async function attemptsOf(copy, work) {
  let attempts = 0;
  await assert.rejects(copy.compose(retry(copy)).execute(() => (attempts++, work())));
  return attempts;
}

async function startApp(context, host, guest) {
  class Routes {
    charges = 0;
    async pay() {
      return { charge: ++this.charges };
    }
    async price() {
      return 'live';
    }
    async check() {}
  }
  decorate(Routes, 'pay', Post('pay'), guest.Idempotent());
  decorate(Routes, 'price', Get('price'), guest.Fallback({ value: 'list' }), host.Resilience('db'));
  decorate(Routes, 'check', host.Probe('disk', { timeout: '10s' }));
  Controller()(Routes);

  const db = { timeout: '10s', circuitBreaker: true };
  const imports = [
    host.ResilienceModule.forRoot({ presets: { db } }),
    guest.ResilienceHealthModule.forRoot(),
    guest.ResilientHttpModule.register({ name: 'self' }),
  ];
  const app = await NestFactory.create(
    { module: class Root {}, imports, controllers: [Routes] },
    { logger: false, abortOnError: false },
  );
  context.after(() => app.close());
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const send = app.get(host.getFetchToken('self'));
  return { app, request: (path, init) => send(url + path, init) };
}

it('two copies are loaded', () => {
  assert.notEqual(esm.compose, cjs.compose);
});

for (const [name, host, guest] of [
  ['CommonJS inside ESM', esm, cjs],
  ['ESM inside CommonJS', cjs, esm],
]) {
  describe(name, () => {
    it('errors are recognised', async () => {
      const open = new guest.CircuitOpenError('db', 1000);
      assert.ok(open instanceof host.CircuitOpenError);
      assert.equal(await attemptsOf(host, () => Promise.reject(open)), 1);
      assert.equal(await attemptsOf(host, () => Promise.reject(guest.permanent(refused()))), 1);
      assert.equal(await attemptsOf(host, () => Promise.reject(refused())), 3);
    });

    it('one layer retries', async () => {
      const inner = () => guest.compose(retry(guest)).execute(() => Promise.reject(refused()));
      assert.equal(await attemptsOf(host, inner), 1);
    });

    it('a deadline cancels a nested call', async () => {
      let signal;
      const inner = () =>
        guest.compose(new guest.TimeoutPolicy('1h')).execute((call) => {
          signal = call.signal;
          return never();
        });
      const outer = host.compose(new host.TimeoutPolicy(20)).execute(inner);
      await assert.rejects(outer, guest.ResilienceTimeoutError);
      assert.equal(signal.aborted, true);
    });

    it('policies join one chain', async () => {
      const chain = host.compose(
        new guest.FallbackPolicy((error) => error.code),
        retry(host),
        new guest.CircuitBreakerPolicy({ minimumCalls: 2 }),
        new guest.TimeoutPolicy(5),
      );
      assert.equal(await chain.execute(never), 'TIMEOUT');
      assert.equal(await chain.execute(never), 'CIRCUIT_OPEN');
    });

    it('a route is replayed', async (context) => {
      const { request } = await startApp(context, host, guest);
      const pay = () => request('/pay', { method: 'POST', headers: { 'Idempotency-Key': 'k' } });
      await (await pay()).text();
      const replay = await pay();
      assert.equal(replay.headers.get('Idempotent-Replayed'), 'true');
      assert.deepEqual(await replay.json(), { charge: 1 });
    });

    it('the test kit and the probes find the application', async (context) => {
      const { app, request } = await startApp(context, host, guest);
      guest.resilienceTestKit(app).fail('db');
      const degraded = await request('/price');
      assert.equal(await degraded.text(), 'list');
      assert.equal(degraded.headers.get('X-Degraded'), 'fallback');

      app.get(host.ResilienceService).circuitBreaker('db').trip();
      const { status, details } = await (await request('/health/ready')).json();
      assert.equal(status, 'degraded');
      assert.deepEqual(details.disk, { status: 'up' });
    });

    it('ResilienceService can be injected', async (context) => {
      const { app } = await startApp(context, host, guest);
      app.get(guest.ResilienceService).circuitBreaker('db').trip();
      assert.equal(app.get(host.ResilienceService).circuitBreaker('db').state, 'open');
    });
  });
}
