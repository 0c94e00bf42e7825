// Runs the steps under "Start your own app" in sample/README.md, as they are written there, in a
// folder outside the checkout. Then it uses the shop that they start.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const LIMIT_MS = 30 * 60_000;

const checkout = fileURLToPath(new URL('..', import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), 'ballast-template-'));

function readSteps() {
  const readme = readFileSync(join(checkout, 'sample/README.md'), 'utf8');
  const steps = /^## Start your own app$[^]*?^```sh\n([^]*?)^```/m.exec(readme)?.[1];
  assert(steps, 'sample/README.md has no sh block under "Start your own app".');
  assert.match(steps, /^npm test\b/m, "The steps no longer run the template's tests.");
  return steps;
}

/** What a clone holds after `npm ci`, with the changes that are not committed yet. */
function copyCheckout() {
  const clone = join(scratch, 'nestjs-ballast');
  const list = ['ls-files', '-z', '--cached', '--others', '--exclude-standard'];
  for (const file of execFileSync('git', list, { cwd: checkout, encoding: 'utf8' }).split('\0')) {
    if (file && existsSync(join(checkout, file))) cpSync(join(checkout, file), join(clone, file));
  }
  symlinkSync(join(checkout, 'node_modules'), join(clone, 'node_modules'));
  return clone;
}

/** Without the checkout's programs, which would hide a missing dependency, or any real backend. */
function newcomersEnvironment() {
  const foreign = /^npm_(package|lifecycle|config_local_prefix)|_URL$|^(NODE_\w+|OPERATOR_\w+)$/;
  const kept = Object.entries(process.env).filter(([name]) => !foreign.test(name));
  const folders = process.env.PATH.split(delimiter).filter((it) => !it.endsWith('.bin'));
  const settings = { PATH: folders.join(delimiter), HOST: '', PORT: '0', NO_COLOR: '1' };
  return { ...Object.fromEntries(kept), ...settings };
}

function addressPrintedBy(shell) {
  return new Promise((resolve, reject) => {
    createInterface({ input: shell.stdout }).on('line', (line) => {
      console.log(line);
      const url = /open at (http:\/\/[\w.:]+)/.exec(line)?.[1];
      if (url) resolve(url);
    });
    shell.on('close', () => reject(new Error('The steps ended before the shop was open.')));
  });
}

async function useShop(url) {
  async function send(method, path, status, body) {
    const headers = body && { 'content-type': 'application/json' };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    assert.equal(response.status, status, `${method} ${path}: ${await response.text()}`);
    return response;
  }
  for (const path of ['/home', '/health/ready', '/metrics', '/resilience', '/switches']) {
    await send('GET', path, 200);
  }
  await send('POST', '/checkout', 201, { orderId: 'A1', amount: 900, card: 'tok_visa' });
  await send('PUT', '/backends/recommendations/down', 200);
  assert.match((await send('GET', '/home', 200)).headers.get('x-degraded'), /popular-titles/);
}

process.on('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 3 }));

// In a process group of its own, so that npm and the shop end with it.
const shell = spawn('sh', ['-exc', readSteps()], {
  cwd: copyCheckout(),
  env: newcomersEnvironment(),
  stdio: ['ignore', 'pipe', 'inherit'],
  detached: true,
});
const closed = once(shell, 'close');
const stop = () => shell.exitCode ?? shell.signalCode ?? process.kill(-shell.pid, 'SIGTERM');
setTimeout(stop, LIMIT_MS).unref();
process.on('SIGINT', stop).on('SIGTERM', stop);

try {
  await useShop(await addressPrintedBy(shell));
} finally {
  stop();
  await closed;
}
console.log('The template installs, passes its tests and serves.');
