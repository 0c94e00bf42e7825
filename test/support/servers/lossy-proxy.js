import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A TCP proxy to a server on loopback, which loses what it is told to. */
export async function startLossyProxy({ port: serverPort, url: serverUrl }) {
  const sockets = new Set();
  const traps = [];
  const counts = { requests: 0, lostReplies: 0 };

  const listener = createServer({ noDelay: true }, (client) => {
    const server = connect({ port: serverPort, host: '127.0.0.1', noDelay: true });
    const cut = () => [client, server].forEach((socket) => socket.destroy());
    for (const socket of [client, server]) {
      sockets.add(socket);
      socket.on('error', cut).on('close', () => sockets.delete(socket));
    }
    client.on('end', () => server.end());
    server.on('end', () => client.end());

    let sprung;
    client.on('data', (request) => {
      counts.requests++;
      const index = sprung ? -1 : traps.findIndex(({ text }) => request.includes(text));
      if (index >= 0) [sprung] = traps.splice(index, 1);
      if (sprung?.loses === 'request') sprung.resolve(cut);
      else server.write(request);
    });
    server.on('data', (reply) => {
      if (sprung?.loses !== 'reply') return void client.write(reply);
      counts.lostReplies++;
      cut();
      sprung.resolve();
    });
  });
  await once(listener.listen(0, '127.0.0.1'), 'listening');

  const { port } = listener.address();
  const trap = (loses, text) => new Promise((resolve) => traps.push({ loses, text, resolve }));
  return {
    port,
    url: serverUrl.replace(`:${serverPort}`, `:${port}`),
    counts,
    /** The next request that holds `text` reaches the server, and its reply cuts the connection. */
    loseReply: (text = '') => trap('reply', text),
    /** From the next request that holds `text`, its client seems frozen. Gives a way to cut it. */
    silenceFrom: (text) => trap('request', text),
    async stop() {
      for (const socket of sockets) socket.destroy();
      await once(listener.close(), 'close');
    },
  };
}
