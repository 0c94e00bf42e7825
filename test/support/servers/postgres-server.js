import { execFile, execFileSync } from 'node:child_process';
import { chownSync, existsSync, mkdtempSync, readdirSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { findProgram, freePort, startServer } from './server-process.js';

const DEBIAN = '/usr/lib/postgresql';
const debianFolders = (existsSync(DEBIAN) ? readdirSync(DEBIAN) : [])
  .sort((a, b) => b - a)
  .map((version) => join(DEBIAN, version, 'bin'));

export const postgresProgram = findProgram('postgres', debianFolders);

/** PostgreSQL refuses to run as root. */
function unprivilegedUser() {
  if (process.getuid() !== 0) return undefined;
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

/**
 * A commit survives `restart()` even without fsync, as the machine stays up.
 * @param {Record<string, string | number>} extraSettings
 */
export async function startPostgres(extraSettings = {}) {
  if (!postgresProgram) throw new Error('PostgreSQL is not installed');
  const user = unprivilegedUser();
  const folder = mkdtempSync(join(tmpdir(), 'ballast-postgres-'));
  if (user) chownSync(folder, user.uid, user.gid);
  await promisify(execFile)(
    join(dirname(realpathSync(postgresProgram)), 'initdb'),
    ['-D', folder, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'],
    { cwd: folder, ...user },
  );

  const port = await freePort();
  const settings = {
    port,
    listen_addresses: '127.0.0.1',
    unix_socket_directories: '',
    dynamic_shared_memory_type: 'mmap',
    fsync: 'off',
    ...extraSettings,
  };
  const server = await startServer({
    program: postgresProgram,
    args: ['-D', folder, ...Object.entries(settings).flatMap((pair) => ['-c', pair.join('=')])],
    folder,
    readyLine: /ready to accept connections/,
    stopSignal: 'SIGQUIT',
    user,
    forks: true,
  });
  return { ...server, port, url: `postgres://postgres@127.0.0.1:${port}/postgres` };
}
