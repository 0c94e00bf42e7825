import { fork } from 'node:child_process';
import { once } from 'node:events';
import { Agent } from 'node:http';
import { setTimeout as delay } from 'node:timers/promises';

/** Worker processes, each replaced when it is killed. */
export class Fleet {
  /** Workers that ended without being told to. */
  crashes = [];
  #workers = [];
  #killAll = () => this.#workers.forEach((worker) => this.#end(worker));

  constructor(size, settings, script = 'worker.js') {
    this.script = script;
    this.size = size;
    this.settings = settings;
    process.on('exit', this.#killAll);
  }

  /** `{ port, agent }` of each worker that listens, frozen or not. */
  get listening() {
    return this.#workers.filter(({ port }) => port !== undefined);
  }

  async start() {
    await Promise.all(Array.from({ length: this.size }, (_, index) => this.#spawn(index)));
  }

  async kill(worker) {
    this.#end(worker);
    await this.#spawn(worker.index);
  }

  async freeze({ child }, ms) {
    child.kill('SIGSTOP');
    await delay(ms);
    child.kill('SIGCONT');
  }

  /** Sends SIGTERM, and says how long the workers took to end. */
  async shutDown() {
    const startedAt = Date.now();
    for (const worker of this.#workers) {
      worker.ended = true;
      worker.child.kill('SIGTERM');
    }
    await Promise.all(this.#workers.map(({ exited }) => exited));
    return Date.now() - startedAt;
  }

  async stop() {
    process.off('exit', this.#killAll);
    this.#killAll();
    await Promise.all(this.#workers.map(({ exited }) => exited));
  }

  #end(worker) {
    worker.ended = true;
    worker.port = undefined;
    worker.child.kill('SIGKILL');
  }

  async #spawn(index) {
    const argument = JSON.stringify({ ...this.settings, index });
    const child = fork(new URL(this.script, import.meta.url), [argument], { execArgv: [] });
    const agent = new Agent({ keepAlive: true, maxSockets: 128 });
    const worker = (this.#workers[index] = { index, child, agent, exited: once(child, 'exit') });
    void worker.exited.then(([code, signal]) => {
      worker.port = undefined;
      if (!worker.ended) this.crashes.push(`worker ${index} ended by itself (${signal ?? code})`);
    });
    const [port] = await Promise.race([once(child, 'message'), worker.exited.then(() => [])]);
    if (port === undefined && !worker.ended) throw new Error(`Worker ${index} did not start`);
    worker.port = port;
  }
}
