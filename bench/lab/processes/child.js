// Even a lab that was killed outright leaves no process behind.
process.on('disconnect', () => process.exit());

export const settings = JSON.parse(process.argv[2]);

/** Tells the lab where the server listens, then answers each of its messages. */
export function serve(server, answer = () => ({})) {
  process.on('message', (message) => process.send(answer(message)));
  process.send({ url: `http://127.0.0.1:${server.address().port}` });
}
