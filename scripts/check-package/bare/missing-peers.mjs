// Runs where no optional peer is installed.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { it } from 'node:test';

const require = createRequire(import.meta.url);
const { name, exports, peerDependenciesMeta } = require('nestjs-ballast/package.json');

/** `/redis` and `/postgres` are handed their clients, and import none. */
const NEEDS = { './health': '@nestjs/terminus', './otel': '@opentelemetry/api' };

it('no optional peer is installed', () => {
  for (const peer of Object.keys(peerDependenciesMeta)) {
    assert.throws(() => require.resolve(peer), { code: 'MODULE_NOT_FOUND' });
  }
});

for (const path of Object.keys(exports).filter((path) => exports[path].import)) {
  const specifier = name + path.slice(1);
  const peer = NEEDS[path];
  if (peer) {
    it(`${specifier} names ${peer}`, async () => {
      const namesPeer = ({ message }) => message.includes(`'${peer}'`);
      await assert.rejects(import(specifier), namesPeer);
      assert.throws(() => require(specifier), namesPeer);
    });
  } else {
    it(`${specifier} loads, with the same exports both ways`, async () => {
      const names = Object.keys(await import(specifier));
      assert.ok(names.length > 0);
      assert.deepEqual(Object.keys(require(specifier)).sort(), names);
    });
  }
}

it('the module boots, and a preset times out', async () => {
  const { NestFactory } = await import('@nestjs/core');
  const { ResilienceModule, ResilienceService } = await import(name);
  const root = ResilienceModule.forRoot({ presets: { quick: { timeout: 1 } } });
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const hung = app
    .get(ResilienceService)
    .preset('quick')
    .execute(() => new Promise(() => {}));
  await assert.rejects(hung, { code: 'TIMEOUT' });
  await app.close();
});
