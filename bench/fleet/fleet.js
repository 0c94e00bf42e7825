import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { startRedis } from '../../test/support/servers/redis-server.js';
import { until } from './clock.js';

const HOUR_MS = 3_600_000;

class Process {
  #waiting = new Map();
  #asked = 0;

  /** Their wall clocks are an hour apart, on either side of the right time. */
  static async start(index, size) {
    const skewMs = (index - (size - 1) / 2) * HOUR_MS;
    const script = new URL('process.js', import.meta.url);
    const started = new Process(fork(script, [String(skewMs)], { execArgv: [] }));
    await Promise.race([once(started.child, 'message'), started.failure]);
    return started;
  }

  constructor(child) {
    this.child = child;
    this.exited = once(child, 'exit');
    this.failure = this.exited.then(([code, signal]) => {
      throw new Error(`An instance ended (${signal ?? `exit code ${code}`})`);
    });
    this.failure.catch(() => undefined);
    child.on('message', ({ id, answer }) => {
      this.#waiting.get(id)?.(answer);
      this.#waiting.delete(id);
    });
  }

  ask(command, argument) {
    const id = this.#asked++;
    const answer = new Promise((resolve) => this.#waiting.set(id, resolve));
    this.child.send({ id, command, argument });
    return Promise.race([answer, this.failure]);
  }

  async kill() {
    this.child.kill('SIGKILL');
    await this.exited;
  }
}

/** Real processes around one real Redis. They end by themselves if this process does. */
export class Fleet {
  /** `options` are those of `RedisDistributedState`. */
  static async start(size, options = {}) {
    const redis = await startRedis();
    const starting = Array.from({ length: size }, (_, index) => Process.start(index, size));
    return Object.assign(new Fleet(), { redis, options, processes: await Promise.all(starting) });
  }

  /** Replaces all instances with new ones, which share nothing with the old. */
  async boot(presets, { perProcess: count = 1, ...overrides } = {}) {
    await this.ask('stop');
    const options = { ...this.options, ...overrides, prefix: `${randomUUID()}:` };
    const settings = { url: this.redis.url, presets, options, count };
    await Promise.all(
      this.processes.map((one, index) =>
        one.ask('boot', { ...settings, firstIndex: index * count }),
      ),
    );
  }

  /** Gives each instance's answer. */
  async ask(command, argument, processes = this.processes) {
    return (await Promise.all(processes.map((one) => one.ask(command, argument)))).flat();
  }

  /** Waits until every instance has had such an event since `since`. Gives when each did. */
  async timesOf(type, since) {
    let times;
    await until(`every instance has a ${type} event`, async () => {
      const all = await this.ask('events');
      times = all.map((events) => events.find((it) => it.type === type && it.at >= since)?.at);
      return !times.includes(undefined);
    });
    return times;
  }

  /** Ends the load, and gives all calls once they have finished. */
  async finishCalls() {
    await this.ask('load');
    let calls;
    await until('all calls have finished', async () => {
      calls = (await this.ask('calls')).flat();
      return calls.every(({ outcome }) => outcome);
    });
    return calls;
  }

  /** Kills the first process, runs `meanwhile` among the others, and then replaces it. */
  async without(meanwhile) {
    await this.processes.shift().kill();
    try {
      return await meanwhile();
    } finally {
      this.processes.unshift(await Process.start(0, this.processes.length + 1));
    }
  }

  async stop() {
    await Promise.all(this.processes.map((one) => one.kill()));
    await this.redis.stop();
  }
}
