// A Stryker runner that loads the suites once. Jest would load Nest anew for every mutant, and
// take hours where this takes minutes.
import { createHook } from 'node:async_hooks';
import { globSync, readFileSync, writeFileSync } from 'node:fs';
import { registerHooks } from 'node:module';
import { basename, dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { declareFactoryPlugin, PluginKind } from '@stryker-mutator/api/plugin';
import { collect, tests } from './jest-globals.js';

/** Those that need no server and no long simulation. */
const SUITES = [
  'test/{core,timeout,retry,circuit-breaker,fallback,hedge,rate-limit,pipeline,decorators}/*.spec.js',
  'test/bulkhead/!(under-load).spec.js',
  'test/classifier/!(*-clients).spec.js',
  'test/idempotency/!(openapi|postgres-route|uploads).spec.js',
  'test/invariants/parsers.spec.js',
  'test/operating/{events,tuning,diagnostics-channel}.spec.js',
  'test/stores/memory-store.spec.js',
];
/** A mutant meets the tests of its own folder, and the quickest others that reach it. */
const OTHERS_MS = 1500;

const [PASSED, FAILED, SKIPPED] = [0, 1, 2];

const stryker = (globalThis.__stryker__ ??= {});
const { now } = Date;
const urlOf = (path) => pathToFileURL(path).href;
const timers = new Set();
let strayError;

async function play({ suites, body }) {
  try {
    for (const hook of suites.flatMap(({ before }) => before)) await hook();
    await body();
  } finally {
    for (const hook of suites.flatMap(({ after }) => after).reverse()) await hook();
  }
}

/** Resolves with what went wrong, if anything did. */
async function failureOf(test) {
  const over = new AbortController();
  const limitMs = test.ms === undefined ? 30_000 : 500 + 4 * test.ms;
  const tooLong = sleep(limitMs, 'It hung', { signal: over.signal });
  strayError = undefined;
  const failure = await Promise.race([play(test), tooLong]).catch((error) => String(error));
  over.abort();
  if (failure === 'It hung') await test.suites[0].after[0]().catch(() => undefined);
  // What one test leaves running must not fail the next.
  for (const timer of timers) if (!timer.hasRef()) clearTimeout(timer);
  timers.clear();
  return failure ?? strayError;
}

const runner = {
  capabilities: () => ({ reloadEnvironment: false }),

  async init() {
    registerHooks({
      resolve(specifier, context, next) {
        if (specifier === '@jest/globals') return next(import.meta.resolve('./jest-globals.js'));
        const [own, subpath = ''] = /^nestjs-ballast(\/\w+)?$/.exec(specifier) ?? [];
        return next(own ? urlOf(`lib${subpath}/index.js`) : specifier, context);
      },
      load(url, context, next) {
        const loaded = next(url, context);
        if (!url.endsWith('/lib/nest/application/shutdown.js')) return loaded;
        // Many tests leave a call hanging, for which `app.close()` would wait a second.
        const source = String(loaded.source).replace(/BRIEF_MS = \d+/, 'BRIEF_MS = 1');
        return { ...loaded, source };
      },
    });
    for (const event of ['unhandledRejection', 'uncaughtException']) {
      process.removeAllListeners(event).on(event, (error) => (strayError = String(error)));
    }
    await import(urlOf('test/support/setup.js'));
    for (const file of globSync(SUITES).sort()) await collect(file, () => import(urlOf(file)));
    const init = (_id, type, _trigger, timer) => type === 'Timeout' && timers.add(timer);
    createHook({ init: (...args) => void init(...args) }).enable();
  },

  async dryRun() {
    const results = [];
    for (const test of tests) {
      stryker.currentTestId = test.id;
      const failureMessage = await failureOf(test);
      const startedAt = now();
      // One that cannot pass twice in a process could not tell a mutant from a repeat.
      const status = (await failureOf(test)) ? (failureMessage ? FAILED : SKIPPED) : PASSED;
      const name = `${test.file}: ${test.name}`;
      results.push({ id: test.id, name, status, failureMessage, timeSpentMs: now() - startedAt });
    }
    stryker.currentTestId = undefined;
    writeFileSync('timings.json', JSON.stringify(results));
    return { status: 'complete', tests: results, mutantCoverage: stryker.mutantCoverage };
  },

  async mutantRun({ activeMutant, testFilter = [], hitLimit, sandboxFileName }) {
    this.timings ??= JSON.parse(readFileSync('timings.json', 'utf8'));
    const folder = `test/${basename(dirname(sandboxFileName))}/`;
    const reaching = testFilter
      .filter((id) => this.timings[id].status === PASSED)
      .map((id) => Object.assign(tests[id], { ms: this.timings[id].timeSpentMs }))
      .sort((a, b) => a.ms - b.ms);
    let spentMs = 0;
    const chosen = reaching.filter(
      ({ file, ms }) => file.startsWith(folder) || (spentMs += ms) <= OTHERS_MS,
    );
    const mutated = (test) => {
      Object.assign(stryker, { activeMutant: activeMutant.id, hitCount: 0, hitLimit });
      return failureOf(test).finally(() => (stryker.activeMutant = undefined));
    };
    for (const test of chosen) {
      const failureMessage = (await mutated(test)) && (await mutated(test));
      if (!failureMessage) continue;
      // Stryker answers a throw with a new process, and tries the mutant again there.
      if (await failureOf(test)) throw new Error('An earlier mutant has spoilt this process');
      return { status: 'killed', killedBy: [test.id], failureMessage, nrOfTests: chosen.length };
    }
    return { status: 'survived', nrOfTests: chosen.length };
  },
};

export const strykerPlugins = [
  declareFactoryPlugin(PluginKind.TestRunner, 'resident', () => runner),
];
