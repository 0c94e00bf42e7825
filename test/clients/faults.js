import { once } from 'node:events';
import { createServer } from 'node:net';
import { startLossyProxy } from '../support/servers/lossy-proxy.js';
import { freePort } from '../support/servers/server-process.js';

/** How long a client waits in the scenes where nothing answers. */
export const TIMEOUT_MS = 1000;

/** The text by which a proxy knows the write. */
export const MARK = 'the-write';

export async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

/** Late enough for the client to know that it was connected. */
const resetUnread = (socket) => setTimeout(() => socket.resetAndDestroy(), 200);

const at = (server, port) => ({ port, url: server.url.replace(`:${server.port}`, `:${port}`) });

/** What the network can do to any client. `write(address, options)` connects, and writes `MARK`. */
export function networkFaults(server, write) {
  const throughProxy = (arm, options) => async () => {
    const proxy = await startLossyProxy(server);
    void arm(proxy);
    return write(proxy, options);
  };
  return {
    refused: async () => write(at(server, await freePort())),
    'reset before': async () => write(at(server, await listen(createServer(resetUnread)))),
    // Twice, as Stripe sends a request again after a reset, whatever it is told.
    'reset after': throughProxy((proxy) => [1, 2].map(() => proxy.loseReply(MARK))),
    hang: throughProxy((proxy) => proxy.silenceFrom(MARK), { timeout: TIMEOUT_MS }),
  };
}

/** Two transactions that each wait for the other's row. Rejects with the loser's error. */
export function deadlock(transaction) {
  let holding = 0;
  let bothHold;
  const crossed = new Promise((resolve) => (bothHold = resolve));
  const update = (id) => `update stock set n = n + 1 where id = ${id}`;
  const cross = (first, second) =>
    transaction(async (query) => {
      await query(update(first));
      if (++holding === 2) bothHold();
      await crossed;
      await query(update(second));
    });
  return Promise.allSettled([cross(1, 2), cross(2, 1)]).then((outcomes) => {
    throw outcomes.find(({ status }) => status === 'rejected')?.reason;
  });
}
