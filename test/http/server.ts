import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { afterTest } from '../support/cleanup.js';

export interface Received {
  method: string;
  url: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
  response: ServerResponse;
  /** Whether the client hung up before the response had ended. */
  cut: boolean;
}

export type Reply = (response: ServerResponse, request: Received) => unknown;

export const status =
  (code: number, headers: Record<string, string> = {}, body = `status ${code}`): Reply =>
  (response) =>
    response.writeHead(code, headers).end(body);
export const ok = status(200, {}, 'ok');
export const redirect = (code: number, location: string) => status(code, { location });
export const hang: Reply = () => undefined;
export const reset: Reply = (response) => response.socket?.resetAndDestroy();
/** Sends the headers and a first chunk, and leaves the body open. */
export const endless =
  (code = 200): Reply =>
  (response) =>
    response.writeHead(code).write('first');
export const cutBody: Reply = (response) =>
  response.writeHead(200, { 'content-length': 100 }).write('part', () => response.destroy());

/** A loopback server that gives these replies in turn, and then repeats the last. */
export async function server(...replies: Reply[]) {
  const requests: Received[] = [];
  const seen = { connections: 0 };
  const http = createServer(async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    if (!body) return;
    const { method = '', url = '', headers } = request;
    const received = { method, url, headers, body, response, cut: false };
    response.on('close', () => (received.cut = !response.writableEnded));
    const turn = Math.min(requests.push(received), replies.length) - 1;
    replies[turn]!(response, received);
  });
  http.on('connection', () => seen.connections++);
  await once(http.listen(0, '127.0.0.1'), 'listening');
  const close = () => new Promise((resolve) => http.close(resolve).closeAllConnections());
  afterTest(close);
  const { port } = http.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}`, port, requests, seen, close };
}

/** The address of a server that has just stopped. */
export async function stopped() {
  const { close, url, port } = await server(ok);
  await close();
  return { url, port };
}

/** A retry that does not wait. */
export const quick = { backoff: { delay: 0 } };
