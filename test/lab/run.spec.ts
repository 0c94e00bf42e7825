import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, it } from '@jest/globals';
import { until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

const RUN = fileURLToPath(new URL('../../bench/lab/run.js', import.meta.url));
const SLOW = 120_000;

/** The lab's processes share its output, so `closed` also shows that none of them is left. */
function startLab(...args: string[]) {
  const child = spawn(process.execPath, [RUN, ...args]);
  const lab = { child, output: '', closed: once(child, 'close').then(([code]) => code) };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => (lab.output += chunk));
  }
  afterTest(() => {
    child.kill();
    return lab.closed;
  });
  return lab;
}

async function docsWith(page: string) {
  const folder = await mkdtemp(join(tmpdir(), 'lab-'));
  afterTest(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, 'outage-lab.md'), page);
  return folder;
}

async function firstProcessOf({ child }: ReturnType<typeof startLab>) {
  const find = () =>
    execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' })
      .split('\n')
      .map((line) => line.trim().split(/\s+/).map(Number))
      .find(([, parent]) => parent === child.pid)?.[0];
  await until(find, SLOW);
  return find()!;
}

describe('the outage lab', () => {
  it(
    'runs an experiment, and writes its table and chart between its markers',
    async () => {
      const docs = await docsWith('Above\n\n<!-- lab:hang -->\nStale\n<!-- /lab:hang -->\nBelow\n');
      const lab = startLab('hang', '--quick', '--docs', docs);

      expect([await lab.closed, lab.output]).toEqual([0, expect.stringContaining('[1/1] hang')]);
      const page = await readFile(join(docs, 'outage-lab.md'), 'utf8');
      expect(page).toMatch(/^Above\n[^]*\(lab\/hang\.svg\)[^]*\nBelow\n$/);
      expect(page).not.toContain('Stale');
      const [, , cockatiel, ours] = /Most sockets.*?\| +(\d+) \| +(\d+) \| +(\d+) \|/.exec(page)!;
      expect(Math.max(Number(cockatiel), Number(ours))).toBeLessThanOrEqual(20);
      const chart = await readFile(join(docs, 'lab/hang.svg'), 'utf8');
      expect(chart).toContain('Time (s)');
      expect(chart).not.toMatch(/NaN|undefined/);
    },
    SLOW,
  );

  it('stops its processes on Ctrl-C', async () => {
    const lab = startLab('outage', '--quick');
    await firstProcessOf(lab);

    lab.child.kill('SIGINT');

    expect(await lab.closed).toBe(130);
  });

  it('fails, and stops the others, when one of its processes dies', async () => {
    const lab = startLab('outage', '--quick');

    process.kill(await firstProcessOf(lab), 'SIGKILL');

    expect(await lab.closed).toBe(1);
    expect(lab.output).toContain('outage could not run: a backend process ended early (SIGKILL)');
  });

  it('names the experiments when given another name', async () => {
    const lab = startLab('strom');

    expect(await lab.closed).toBe(2);
    expect(lab.output).toMatch(/no experiment "strom"[^]*hang, storm/);
  });

  it('does not start when the page has no place for the results', async () => {
    const lab = startLab('hang', '--docs', await docsWith('Nothing\n'));

    expect(await lab.closed).toBe(1);
    expect(lab.output).toContain('needs the markers <!-- lab:hang -->');
  });
});
