import { fork } from 'node:child_process';
import { once } from 'node:events';
import { Agent, type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { platforms } from '../support/app.js';
import { delay, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describeRedis, startRedis } from '../support/redis.js';

async function charge(url: string, id: string, agent?: Agent) {
  const headers = { 'content-type': 'application/json', 'idempotency-key': id };
  const sent = request(`${url}/charge`, { method: 'POST', agent, headers });
  const [response] = (await once(sent.end(JSON.stringify({ id })), 'response')) as [
    IncomingMessage,
  ];
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

async function deployment(settings: object) {
  const server = await startRedis();
  afterTest(() => server.stop());
  const redis = new Redis(server.port, '127.0.0.1');
  afterTest(() => redis.disconnect());

  async function launch() {
    const options = JSON.stringify({ redisPort: server.port, hooks: true, ...settings });
    const child = fork('test/operating/instance.js', [options], { execArgv: [] });
    const exited = once(child, 'exit');
    afterTest(() => child.kill('SIGKILL') && exited);
    const crashed = exited.then(() =>
      Promise.reject(new Error('It did not start. Run npm run build.')),
    );
    const [url] = await Promise.race([once(child, 'message'), crashed]);
    return { child, url: url as string, exited };
  }
  return { redis, launch };
}

/** Clients behind a balancer like kube-proxy: only a new connection avoids an unready instance. */
function load(ready: string[]) {
  const answers = new Map<string, string>();
  const failures: string[] = [];
  let running = true;
  const clients = Array.from({ length: 16 }, async (_, client) => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    let url: string | undefined;
    for (let order = 0; running; order++) {
      const id = `${client}-${order}`;
      url ??= ready[(client + order) % ready.length];
      const answer = await charge(url, id, agent).catch((error) => ({
        status: 0,
        body: String(error),
        headers: { connection: 'close' },
      }));
      if (answer.status === 201) answers.set(id, answer.body);
      else failures.push(await delay(20).then(() => `${id}: ${answer.status} ${answer.body}`));
      if (answer.headers.connection === 'close') url = undefined;
    }
    agent.destroy();
  });
  const stop = () => ((running = false), Promise.all(clients));
  afterTest(stop);
  return { answers, failures, stop };
}

async function rollingRestart(settings: object) {
  const { redis, launch } = await deployment(settings);
  const [old, fresh] = await Promise.all([0, 1].map(() => Promise.all([launch(), launch()])));
  const ready = old.map(({ url }) => url);
  const traffic = load(ready);
  const moreTraffic = (count = traffic.answers.size) =>
    until(() => traffic.answers.size > count + 30);

  for (const [index, { child, url, exited }] of old.entries()) {
    await moreTraffic();
    ready.push(fresh[index].url);
    child.kill('SIGTERM');
    await until(() =>
      fetch(`${url}/health/ready`).then(
        ({ ok }) => !ok,
        () => true,
      ),
    );
    await delay(300); // The balancer hears of it late.
    ready.splice(ready.indexOf(url), 1);
    expect(await exited).toEqual([null, 'SIGTERM']);
  }
  await moreTraffic();
  await traffic.stop();

  const records = await redis.mget(await redis.keys('ballast:idempotency:*'));
  const stranded = records.filter((record) => !record?.startsWith('1 done '));
  return { ...traffic, records, stranded, charges: await redis.hgetall('charges'), url: ready[0] };
}

describeRedis('real processes', () => {
  it.each(platforms)(
    'are replaced under load on %s with no failed request and no stranded key',
    async (platform) => {
      const { answers, failures, records, stranded, charges, url } = await rollingRestart({
        platform,
        health: { drain: '2s' },
      });
      expect(failures).toEqual([]);
      expect(stranded).toEqual([]);
      expect(records).toHaveLength(answers.size);
      expect(charges).toEqual(Object.fromEntries([...answers.keys()].map((id) => [id, '1'])));
      expect(new Set([...answers.values()].map((body) => JSON.parse(body).chargedBy)).size).toBe(4);
      for (const [id, body] of answers) expect((await charge(url, id)).body).toBe(body);
    },
    120_000,
  );

  it('fail requests and strand keys without shutdown hooks, as SIGTERM still ends them', async () => {
    const { failures, stranded } = await rollingRestart({ hooks: false });
    expect(failures.length).toBeGreaterThan(0);
    expect(stranded.length).toBeGreaterThan(0);
  }, 120_000);

  it.each(platforms)(
    'end after the grace on %s though a request hangs',
    async (platform) => {
      const { launch } = await deployment({ platform, health: { drain: 0, grace: 200 } });
      const { child, url, exited } = await launch();
      const hung = fetch(`${url}/hang`).catch(() => 'cut');
      await once(child, 'message');
      child.kill('SIGTERM');
      expect(await exited).toEqual([null, 'SIGTERM']);
      expect(await hung).toBe('cut');
    },
    60_000,
  );
});
