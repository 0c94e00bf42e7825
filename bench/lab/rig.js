import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { get } from './get.js';

const running = new Set();
const WARM_UP_REQUESTS = 10;

// Covers Ctrl-C and crashes, where nothing can be awaited.
process.on('exit', () => running.forEach((child) => child.kill('SIGKILL')));

/** The processes of one measurement. One that dies spoils it, so `failure` then rejects. */
class Rig {
  #children = [];
  #fail;
  #stopped = false;
  failure = new Promise((_resolve, reject) => (this.#fail = reject));

  async start(name, settings) {
    if (this.#stopped) throw new Error('The measurement is over.');
    const script = new URL(`processes/${name}.js`, import.meta.url);
    const stdio = ['ignore', 'inherit', 'inherit', 'ipc'];
    const child = fork(script, [JSON.stringify(settings)], { stdio });
    running.add(child);
    this.#children.push(child);
    child.on('error', this.#fail).on('exit', (code, signal) => {
      running.delete(child);
      this.#fail(new Error(`a ${name} process ended early (${signal ?? `exit code ${code}`})`));
    });

    const [{ url }] = await once(child, 'message');
    const waiting = [];
    child.on('message', (answer) => waiting.shift()(answer));
    const ask = (message) =>
      new Promise((resolve) => {
        waiting.push(resolve);
        child.send(message);
      });
    return { url, ask };
  }

  async stop() {
    this.#stopped = true;
    const alive = this.#children.filter((child) => running.has(child));
    await Promise.all(alive.map((child) => child.kill('SIGKILL') && once(child, 'exit')));
  }
}

async function startStack(rig, { contender, limits = {}, backend: behaviour = {}, depth = 1 }) {
  const backend = await rig.start('backend', behaviour);
  let front = backend;
  for (let i = 0; i < depth; i++) {
    front = await rig.start('service', { contender, limits, dependency: front.url });
  }
  return { ...front, backend };
}

/** Also shows that the stack works while its dependency is well, so that no figure is a fault's. */
async function warmUp({ url }, { contender }) {
  let answered = 0;
  for (let i = 0; i < WARM_UP_REQUESTS; i++) {
    await get(url, {}).then(
      () => answered++,
      () => sleep(100),
    );
  }
  if (answered < WARM_UP_REQUESTS / 2) {
    throw new Error(`${contender} failed most requests while its dependency was healthy`);
  }
}

/**
 * Starts a dependency and `depth` chained services for each entry, then measures them all at the
 * same time, so that whatever else the machine does touches each alike.
 */
export async function sideBySide(entries, measure) {
  const rig = new Rig();
  const run = async () => {
    const stacks = await Promise.all(entries.map((entry) => startStack(rig, entry)));
    await Promise.all(stacks.map((stack, i) => warmUp(stack, entries[i])));
    return Promise.all(stacks.map(measure));
  };
  try {
    return await Promise.race([run(), rig.failure]);
  } finally {
    await rig.stop();
  }
}

/** Measures one process by itself, for an experiment in which it needs a whole core. */
export async function alone(name, settings, measure) {
  const rig = new Rig();
  try {
    return await Promise.race([rig.start(name, settings).then(measure), rig.failure]);
  } finally {
    await rig.stop();
  }
}

export const CONTENDERS = ['unprotected', 'cockatiel', 'ballast', 'bare'];

/** An entry for each contender. The unprotected one gets none of the limits, and the bare one reads none. */
export function everyContender({ limits, ...rest }) {
  return CONTENDERS.map((contender) => ({
    contender,
    limits: contender === 'unprotected' ? {} : limits,
    ...rest,
  }));
}
