import { execFile } from 'node:child_process';
import { cp, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { CONTENT_SECURITY_POLICY, PAGE } from '../../lib/dashboard/page.js';
import { afterTest } from '../support/cleanup.js';

// Needs `npm run build`, which `npm test` runs first.
it.each([
  ['esm', 'module'],
  ['cjs', 'commonjs'],
])('the %s build holds the whole page in its code', async (build, type) => {
  const folder = await mkdtemp(join(tmpdir(), 'dashboard-'));
  afterTest(() => rm(folder, { recursive: true }));
  for (const file of ['page.js', 'assets.js']) {
    await cp(join('dist', build, 'dashboard', file), join(folder, file));
  }
  await writeFile(join(folder, 'package.json'), JSON.stringify({ type }));

  const print = `import('./page.js').then((page) => console.log(JSON.stringify(page)))`;
  const { stdout } = await promisify(execFile)(process.execPath, ['-e', print], { cwd: folder });
  expect(JSON.parse(stdout)).toMatchObject({ PAGE, CONTENT_SECURITY_POLICY });
});
