import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram, freePort, startServer } from './server-process.js';

export const mongodbProgram = findProgram('mongod');

/** A replica set that has yet to be initiated, with the commands that inject failures. */
export async function startMongodb() {
  const folder = mkdtempSync(join(tmpdir(), 'ballast-mongodb-'));
  const port = await freePort();
  const server = await startServer({
    program: mongodbProgram,
    args: [
      ...['--dbpath', folder, '--port', `${port}`, '--bind_ip', '127.0.0.1', '--nounixsocket'],
      ...['--replSet', 'test', '--setParameter', 'enableTestCommands=1'],
    ],
    folder,
    readyLine: /Waiting for connections/,
    stopSignal: 'SIGKILL',
  });
  return { ...server, port, url: `mongodb://127.0.0.1:${port}/test?directConnection=true` };
}
