import { connect } from 'node:net';
import { atTimes } from './load.js';

/**
 * As `drive`, on bare sockets, since Node's client would itself be overloaded at thousands of requests
 * a second. Each request takes a free connection or opens one, and closes it on giving up.
 */
export async function flood(url, times, { patienceMs, pathOf }) {
  const { hostname, port } = new URL(url);
  const [free, all] = [[], new Set()];
  const open = () => {
    const socket = connect({ host: hostname, port, noDelay: true });
    all.add(socket);
    // The answers are small enough to come in one piece.
    socket.on('data', (data) => socket.onAnswer?.(data.toString('latin1', 9, 12)));
    socket
      .on('error', () => undefined)
      .on('close', () => (all.delete(socket), socket.onAnswer?.()));
    return socket;
  };
  const request = ({ at, index, elapsed }) =>
    new Promise((resolve) => {
      const path = pathOf(index);
      while (free.at(-1)?.destroyed) free.pop();
      const socket = free.pop() ?? open();
      const timer = setTimeout(() => socket.destroy(), Math.max(0, at + patienceMs - elapsed()));
      socket.onAnswer = (status) => {
        const ms = elapsed() - at;
        clearTimeout(timer);
        socket.onAnswer = undefined;
        if (status) free.push(socket);
        resolve({ at, ms, path, good: status === '200' && ms <= patienceMs });
      };
      socket.write(`GET ${path} HTTP/1.1\r\nHost: ${hostname}\r\n\r\n`);
    });
  try {
    return await atTimes(times, request);
  } finally {
    for (const socket of all) socket.destroy();
  }
}
