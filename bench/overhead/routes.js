import { fork } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { median } from './report.js';

const CONNECTIONS = 32;
const REQUEST = 'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n';
/** Until then the compiler is still at work, and takes a tenth of the time. */
const WARM_UP_REQUESTS = 50_000;
const MODES = ['bare', 'context', 'undecorated', 'decorated'];

/** Raw sockets, since an HTTP client in Node would be slower than the server that it measures. */
async function requestsPerSecond(port, ms) {
  let answered = 0;
  const startedAt = performance.now();
  const drive = async () => {
    const socket = connect(port, '127.0.0.1').setEncoding('latin1');
    socket.on('data', (text) => {
      if (!text.endsWith('{"ok":true}')) socket.destroy(new Error(`Unexpected answer: ${text}`));
      else if (performance.now() - startedAt < ms) socket.write(REQUEST);
      else socket.end();
      answered++;
    });
    socket.write(REQUEST);
    await once(socket, 'close');
  };
  await Promise.all(Array.from({ length: CONNECTIONS }, drive));
  return (answered * 1000) / (performance.now() - startedAt);
}

/** The servers take short turns, and each turn is compared with the bare one beside it. */
export async function measureRoutes(platform, turns) {
  const servers = MODES.map((mode) =>
    fork(new URL('server.js', import.meta.url), [platform, mode], { execArgv: ['--expose-gc'] }),
  );
  try {
    const ports = (await Promise.all(servers.map((server) => once(server, 'message')))).flatMap(
      ([port]) => port,
    );
    for (const port of ports) {
      for (let sent = 0; sent < WARM_UP_REQUESTS;) sent += await requestsPerSecond(port, 1000);
    }
    const rounds = [];
    for (let turn = 0; turn < turns; turn++) {
      const round = [];
      for (const port of ports) round.push(await requestsPerSecond(port, 250));
      rounds.push(round);
    }
    const share = (index) => median(rounds.map((round) => round[index] / round[0]));
    return {
      bare: median(rounds.map(([bare]) => bare)),
      context: share(1),
      undecorated: share(2),
      decorated: share(3),
    };
  } finally {
    for (const server of servers) server.kill();
  }
}
