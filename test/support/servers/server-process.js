import { execFileSync, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';

export function findProgram(name, firstFolders = []) {
  return [...firstFolders, ...(process.env.PATH ?? '').split(delimiter)]
    .map((folder) => join(folder, name))
    .find((path) => existsSync(path));
}

/** Below the ephemeral range, so that no outgoing connection takes it while its server restarts. */
export async function freePort() {
  for (;;) {
    const port = randomInt(12_000, 32_000);
    const probe = createServer().listen(port, '127.0.0.1');
    try {
      await once(probe, 'listening');
      await once(probe.close(), 'close');
      return port;
    } catch (error) {
      if (error.code !== 'EADDRINUSE') throw error;
    }
  }
}

function childrenOf(parent) {
  return execFileSync('ps', ['-A', '-o', 'pid=', '-o', 'ppid='], { encoding: 'utf8' })
    .split('\n')
    .map((line) => line.trim().split(/\s+/).map(Number))
    .filter(([, ppid]) => ppid === parent)
    .map(([pid]) => pid);
}

function send(pid, signal) {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

/** Starts a server that keeps its data in `folder`, and gives the means to mistreat it. */
export async function startServer({
  program,
  args,
  folder,
  readyLine,
  stopSignal,
  user,
  forks,
  env,
}) {
  let child;
  const isAlive = () => child.exitCode === null && child.signalCode === null;

  function launch() {
    child = spawn(program, args, {
      cwd: folder,
      stdio: ['ignore', 'pipe', 'pipe'],
      env: { ...process.env, ...env },
      ...user,
    });
    return new Promise((resolve, reject) => {
      let output = '';
      const read = (chunk) => {
        output = output.slice(-4000) + chunk;
        const ready = readyLine.exec(output);
        if (ready) resolve(ready);
      };
      child.stdout.on('data', read);
      child.stderr.on('data', read);
      child.on('error', reject);
      child.on('close', () => reject(new Error(`${program} did not start:\n${output}`)));
    });
  }

  function signalAll(signal) {
    if (!isAlive()) return;
    // Stopped first, so that it forks nothing while its children are listed.
    send(child.pid, 'SIGSTOP');
    for (const pid of forks ? childrenOf(child.pid) : []) send(pid, signal);
    send(child.pid, signal);
  }

  async function kill() {
    if (!isAlive()) return;
    signalAll('SIGKILL');
    await once(child, 'exit');
  }

  async function restart() {
    await kill();
    for (let triesLeft = 20; ; triesLeft--) {
      try {
        return await launch();
      } catch (error) {
        // The killed server's children may still hold its port or shared memory.
        if (triesLeft === 0) throw error;
        await delay(100);
      }
    }
  }

  const killAtExit = () => signalAll('SIGKILL');
  async function stop() {
    process.off('exit', killAtExit);
    if (isAlive()) {
      signalAll('SIGCONT');
      send(child.pid, stopSignal);
      await once(child, 'exit');
    }
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  }

  const ready = await launch();
  process.on('exit', killAtExit);
  return {
    /** What `readyLine` has matched. */
    ready,
    /** Ends the server and deletes its data. */
    stop,
    /** A crash: SIGKILL. What it had written to disk stays. */
    kill,
    /** Kills the server if it runs, and starts it on the same port and data. */
    restart,
    /** Connections stay open, and nothing answers. */
    freeze: () => signalAll('SIGSTOP'),
    thaw: () => signalAll('SIGCONT'),
  };
}
