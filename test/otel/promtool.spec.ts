import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it, jest } from '@jest/globals';
import { BadRequestException } from '@nestjs/common';
import { MemoryIdempotencyStore } from 'nestjs-ballast';
import { RUNTIME } from '../../lib/nest/application/tokens.js';
import { advance, deferred, delay } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describeWith } from '../support/requires.js';
import { findProgram } from '../support/servers/server-process.js';
import { reset, start } from './shop.js';

const promtool = findProgram('promtool');
const MINUTES = 20;
const rules = readFileSync('docs/alerts.yaml', 'utf8');
const alerts = [...rules.matchAll(/- alert: (\w+)/g)].map(([, name]) => name);
const board = JSON.parse(readFileSync('docs/grafana.json', 'utf8'));

/** What the exporter gives after each round of `act`, as a minute of promtool's time each. */
async function record(
  act: (app: Awaited<ReturnType<typeof start>> & { store }, minute: number) => unknown,
) {
  const store = new MemoryIdempotencyStore();
  const app = { ...(await start({ idempotency: { store } })), store };
  const series = new Map<string, string[]>();
  for (let minute = 0; minute <= MINUTES; minute++) {
    if (minute > 0) await act(app, minute);
    for (const [, name, labels = '', value] of (await app.scrape()).matchAll(
      /^(resilience\w+)(?:\{(.*)\})? (\S+)$/gm,
    )) {
      const key = `${name}{job="shop",${labels}}`;
      series.set(
        key,
        Object.assign(series.get(key) ?? Array(MINUTES + 1).fill('_'), { [minute]: value }),
      );
    }
  }
  return [...series].map(([key, values]) => ({ series: key, values: values.join(' ') }));
}

/** Each query must have a result, or must have none. */
function check(input_series: object[], queries: string[], hasResult: boolean) {
  const folder = mkdtempSync(join(tmpdir(), 'promtool-'));
  afterTest(() => rmSync(folder, { recursive: true }));
  const promql_expr_test = queries.map((query) => ({
    expr: `count(${query}) > bool 0`,
    eval_time: `${MINUTES}m`,
    exp_samples: hasResult ? [{ labels: '{}', value: 1 }] : [],
  }));
  writeFileSync(join(folder, 'rules.yaml'), rules);
  writeFileSync(
    join(folder, 'test.yaml'),
    JSON.stringify({
      rule_files: ['rules.yaml'],
      tests: [{ interval: '1m', input_series, promql_expr_test }],
    }),
  );
  const { status, stdout, stderr } = spawnSync(promtool, ['test', 'rules', 'test.yaml'], {
    cwd: folder,
    encoding: 'utf8',
  });
  return status === 0 ? 'passed' : stdout + stderr;
}

const firing = (names: string[]) =>
  names.map((name) => `ALERTS{alertname="${name}",alertstate="firing"}`);

async function slowly(shop) {
  jest.useFakeTimers();
  const call = shop.quote(() => delay(4000));
  await advance(4000);
  jest.useRealTimers();
  return call;
}

describeWith(
  promtool,
  'promtool',
  'apt-get install prometheus',
)('with promtool', () => {
  it("none of the manual's alerts fires for a healthy service", async () => {
    const series = await record(({ shop }, minute) =>
      Promise.all([shop.charge(String(minute)), shop.quote(() => 0)]),
    );
    expect(check(series, firing(alerts), false)).toBe('passed');
  });

  it('each fires for its trouble, and each panel of the board has figures', async () => {
    let gate = deferred();
    const series = await record(async ({ shop, store, app }, minute) => {
      store.claim = () => Promise.reject(reset());
      app.get(RUNTIME).services.impairments.add('distributed-state');
      app.get(RUNTIME).services.refusedRequests++;
      gate.resolve();
      await Promise.allSettled([
        shop.reviews(),
        shop.hook('a'),
        shop.charge(String(minute)),
        shop.rate(),
      ]);
      await slowly(shop);
      await shop.report(Promise.resolve());
      await Promise.allSettled([shop.refuse(new BadRequestException())]);
      gate = deferred();
      for (let n = 0; n < 3; n++) void shop.report(gate.promise);
    });
    gate.resolve();
    const panels = board.panels.map(
      ({ targets: [{ expr }] }) =>
        `(${expr.replaceAll('$job', 'shop').replaceAll('$__rate_interval', '5m')}) >= 0`,
    );
    expect(check(series, [...firing(alerts), ...panels], true)).toBe('passed');
  });

  it('the very first failure shows as a rise', async () => {
    const series = await record(
      ({ shop }, minute) =>
        minute === MINUTES - 1 && Promise.allSettled([shop.hang(), shop.reviews(), shop.hook('a')]),
    );
    const types = ['timeout', 'retry', 'retry-exhausted', 'fallback', 'circuit-open'];
    const selectors = [
      'calls_total{outcome="timeout"}',
      ...types.map((type) => `events_total{type="${type}"}`),
    ];
    expect(
      check(
        series,
        selectors.map((it) => `increase(resilience_${it}[5m]) > 0`),
        true,
      ),
    ).toBe('passed');
  });
});
