import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { openShop } from './open-shop.js';

const manifest = readFileSync(new URL('../kubernetes.yaml', import.meta.url), 'utf8');
const pod = parseAllDocuments(manifest)[0]?.toJS().spec.template.spec;
const [{ env, ports, startupProbe, readinessProbe, livenessProbe }] = pod.containers;
const setting = (name: string) =>
  Number(env.find((it: { name: string }) => it.name === name).value);

/** What the app may need after the grace: 1 s for late calls, and 5 s for a query to time out. */
const CLOSING_SECONDS = 6;

it('drains until the readiness probe has failed', () => {
  const { periodSeconds, failureThreshold } = readinessProbe;
  expect(setting('DRAIN_SECONDS')).toBeGreaterThan(periodSeconds * failureThreshold);
});

it('lets the shutdown finish before the pod is killed', () => {
  const shutdown = setting('DRAIN_SECONDS') + setting('GRACE_SECONDS') + CLOSING_SECONDS;
  expect(pod.terminationGracePeriodSeconds).toBeGreaterThan(shutdown);
});

it('probes routes that the app serves, on its port', async () => {
  const { send } = await openShop();
  for (const { httpGet } of [startupProbe, readinessProbe, livenessProbe]) {
    expect((await send(httpGet.path)).status).toBe(200);
    expect(ports).toContainEqual({ name: httpGet.port, containerPort: setting('PORT') });
  }
});
