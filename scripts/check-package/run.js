// Installs the package into applications outside the checkout, and uses it there.
// Arguments: further `node` programs to run on, beside this one.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { manifest } from '../entry-points.js';
import { followTutorial } from './tutorial.js';

const STEP_LIMIT_MS = 20 * 60_000;
const INSTALL = ['install', '--no-audit', '--no-fund', '--prefer-offline'];

const CONSUMERS = [
  {
    nest: 11,
    swcModule: 'commonjs',
    runner: ['Jest', 'node_modules/jest/bin/jest.js', '--runInBand'],
  },
  {
    nest: 12,
    swcModule: 'es6',
    runner: ['Vitest', 'node_modules/vitest/vitest.mjs', 'run', '--testTimeout=60000'],
  },
];

const checkout = resolve(import.meta.dirname, '../..');
const scratch = await mkdtemp(join(tmpdir(), 'ballast-package-'));

// `npm run` points its children at the checkout and its tools, which a user does not have.
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^npm_(package|lifecycle|config_local)/.test(name),
    ),
  ),
  PATH: process.env.PATH.split(delimiter)
    .filter((folder) => !folder.endsWith(join('node_modules', '.bin')))
    .join(delimiter),
};

async function run(cwd, program, ...args) {
  const options = { cwd, env, timeout: STEP_LIMIT_MS, maxBuffer: 2 ** 26 };
  return (await promisify(execFile)(program, args, options)).stdout.trim();
}

const tally = { passed: 0, failed: 0 };

/** Reports one check, and returns whether it passed. */
async function check(title, work) {
  const began = Date.now();
  try {
    await work();
  } catch (error) {
    console.log(`FAIL ${title}\n${error.stdout ?? ''}\n${error.message}`);
    tally.failed++;
    return false;
  }
  console.log(`ok   ${title} (${Math.round((Date.now() - began) / 1000)} s)`);
  tally.passed++;
  return true;
}

/** A repository of the working tree as it is, committed or not, with nothing built or installed. */
async function createRepository() {
  const folder = join(scratch, 'repository');
  const listed = await run(checkout, 'git', 'ls-files', '-z', '-co', '--exclude-standard');
  for (const file of listed.split('\0')) {
    const from = join(checkout, file);
    if (file && existsSync(from)) await cp(from, join(folder, file));
  }
  await run(folder, 'git', 'init');
  await run(folder, 'git', 'add', '.');
  const author = ['-c', 'user.name=check', '-c', 'user.email=check@example.com'];
  await run(folder, 'git', ...author, 'commit', '--no-gpg-sign', '--no-verify', '-m', 'Check');
  return `git+file://${folder}`;
}

async function createProject(name, ...templates) {
  const folder = join(scratch, name);
  await mkdir(folder);
  for (const template of templates) {
    await cp(join(import.meta.dirname, template), folder, { recursive: true });
  }
  return folder;
}

async function versionOf(folder, name) {
  return JSON.parse(await readFile(join(folder, 'node_modules', name, 'package.json'))).version;
}

async function checkWithoutPeers(name, source) {
  const folder = await createProject(name, 'bare');
  if (!(await check(`${name}: installs`, () => run(folder, 'npm', ...INSTALL, source)))) return;
  for (const { node, version } of nodes) {
    await check(`${name}: loads with no optional peer, on Node ${version}`, () =>
      run(folder, node, 'missing-peers.mjs'),
    );
  }
}

async function checkConsumer({ nest, swcModule, runner: [runner, ...runnerArgs] }) {
  const folder = await createProject(`nest${nest}`, 'consumer', `nest${nest}`);
  const step = (title, ...command) =>
    check(`Nest ${nest}: ${title}`, () => run(folder, ...command));
  const tool = (name) => join(folder, 'node_modules/.bin', name);
  if (!(await step('installs', 'npm', ...INSTALL, tarball))) return;

  const used = ['@nestjs/core', '@nestjs/terminus', 'typescript', runner.toLowerCase()];
  const versions = used.map(async (name) => `${name} ${await versionOf(folder, name)}`);
  console.log(`     Nest ${nest}: ${(await Promise.all(versions)).join(', ')}`);

  await step('the declarations have no error', process.execPath, 'declarations.mjs');
  await step('tsc compiles', tool('tsc'));
  const swcArgs = [
    'src',
    '-d',
    'dist/swc',
    '--strip-leading-paths',
    '-C',
    `module.type=${swcModule}`,
  ];
  await step('SWC compiles', tool('swc'), ...swcArgs);
  for (const { node, version } of nodes) {
    await step(`the tsc build runs on Node ${version}`, node, 'dist/tsc/main.js');
    await step(`the SWC build runs on Node ${version}`, node, 'dist/swc/main.js');
    await step(`${runner} passes on Node ${version}`, node, ...runnerArgs);
    await step(`ESM and CommonJS copies cooperate on Node ${version}`, node, 'two-copies.mjs');
  }
}

const nodes = await Promise.all(
  [process.execPath, ...process.argv.slice(2).map((path) => resolve(path))].map(async (node) => ({
    node,
    version: await run(scratch, node, '-p', 'process.versions.node'),
  })),
);

await run(checkout, 'npm', 'pack', '--pack-destination', scratch);
const tarball = join(scratch, `${manifest.name}-${manifest.version}.tgz`);

async function checkSources() {
  const tool = (name) => join(checkout, 'node_modules/.bin', name);
  await check('publint', () => run(scratch, tool('publint'), '--strict', tarball));
  await check('arethetypeswrong', () => run(scratch, tool('attw'), tarball));
  await checkWithoutPeers('tarball', tarball);
  await checkWithoutPeers('git', await createRepository());
  const installed = (name) => join(name, 'node_modules', manifest.name);
  await check('git: gives the same files as the tarball', () =>
    run(scratch, 'git', 'diff', '--no-index', '--stat', installed('tarball'), installed('git')),
  );
}

/** What a new user does: `nest new`, `nest add`, and the tutorial's test. */
async function checkNestAdd({ nest }) {
  const home = await createProject(`new${nest}`);
  const folder = join(home, 'shop');
  // The newest command line needs the newest Node.
  const bin = dirname(nodes.at(-1).node);
  const inShell = (cwd, command) => run(cwd, 'sh', '-c', `PATH="${bin}:$PATH"; ${command} 2>&1`);
  const step = (title, command, cwd = folder) =>
    check(`nest new, on Nest ${nest}: ${title}`, () => inShell(cwd, command));
  // An app with Nest's telemetry would call out when its tests boot it.
  const flags = Number(nest) > 11 ? '--no-observe' : '';
  const create = `npx --yes @nestjs/cli@${nest} new shop --package-manager npm --skip-git --skip-install ${flags}`;
  if (!(await step('is made', create, home))) return;
  if (!(await step('installs', `npm ${INSTALL.join(' ')} "${tarball}"`))) return;
  // The package is in no registry, so this runs the schematic as `nest add` would.
  const add = 'npx schematics nestjs-ballast:nest-add --health';
  await step(
    'nest-add wires it',
    `${add} && grep -q ResilienceHealthModule src/app.module.ts && grep -q enableShutdownHooks src/main.ts`,
  );
  await step('nest-add changes nothing the second time', `${add} | grep -q 'Nothing to be done'`);
  await followTutorial(checkout, folder, nest);
  await step(
    "builds and passes its tests, and the tutorial's",
    'npm run build && npm test && npm run test:e2e',
  );
}

async function checkConsumers() {
  for (const consumer of CONSUMERS) await checkConsumer(consumer);
}

async function checkNewProjects() {
  await checkSources();
  for (const consumer of CONSUMERS) await checkNestAdd(consumer);
}

await Promise.all([checkNewProjects(), checkConsumers()]);

console.log(`package: ${tally.passed} passed, ${tally.failed} failed`);
if (tally.failed === 0) {
  await rm(scratch, { recursive: true });
} else {
  console.log(`The projects are kept in ${scratch}`);
  process.exitCode = 1;
}
