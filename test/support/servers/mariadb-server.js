import { execFile } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { findProgram, freePort, startServer } from './server-process.js';

export const mariadbProgram = findProgram('mariadbd', ['/usr/sbin']);

export async function startMariadb() {
  const folder = mkdtempSync(join(tmpdir(), 'ballast-mariadb-'));
  const common = ['--no-defaults', `--datadir=${folder}`, `--user=${userInfo().username}`];
  await promisify(execFile)('mariadb-install-db', [
    ...common,
    '--auth-root-authentication-method=normal',
  ]);
  const port = await freePort();
  const server = await startServer({
    program: mariadbProgram,
    args: [...common, `--port=${port}`, '--bind-address=127.0.0.1', `--socket=${folder}/socket`],
    folder,
    readyLine: /ready for connections/,
    stopSignal: 'SIGKILL',
  });
  return { ...server, port, url: `mysql://root@127.0.0.1:${port}/test` };
}
