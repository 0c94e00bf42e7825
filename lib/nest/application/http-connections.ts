import type { Server, ServerResponse } from 'node:http';
import type { ServerHttp2Session, ServerHttp2Stream } from 'node:http2';
import { Server as NetServer, type Socket } from 'node:net';
import { Server as TlsServer } from 'node:tls';

/** Node keeps a connection's current response here. Reading it spares us a hook on each request. */
type HttpSocket = Socket & { _httpMessage?: (ServerResponse & { _header?: string }) | null };

/** The open connections of the application's HTTP server. */
export class HttpConnections {
  private readonly sockets = new Set<HttpSocket>();
  private readonly sessions = new Set<ServerHttp2Session>();
  private readonly streams = new Set<ServerHttp2Stream>();
  private isGoingAway = false;

  constructor(private readonly server: Server) {
    server.on(server instanceof TlsServer ? 'secureConnection' : 'connection', (socket: Socket) => {
      keepWhileOpen(this.sockets, socket);
    });
    server.on('session', (session: ServerHttp2Session) => {
      keepWhileOpen(this.sessions, session);
      session.on('stream', (stream) => {
        keepWhileOpen(this.streams, stream);
        if (this.isGoingAway) session.close();
      });
    });
  }

  /** Whether a request awaits its answer. An event stream has no end to wait for. */
  get busy(): boolean {
    const heads = [
      ...[...this.sockets].flatMap(({ _httpMessage: it }) => (it ? [it._header ?? ''] : [])),
      ...[...this.streams].map(({ headersSent, sentHeaders }) =>
        headersSent ? `content-type: ${String(sentHeaders['content-type'])}` : '',
      ),
    ];
    return heads.some((head) => !/^content-type: text\/event-stream/im.test(head));
  }

  /** Says `Connection: close` from now on. Just closing would race the client's next request. */
  endKeepAlive(): void {
    for (const { _httpMessage: response } of this.sockets) {
      if (response && !response.headersSent) response.shouldKeepAlive = false;
    }
    this.server.prependListener('request', (_request, response: ServerResponse) => {
      response.shouldKeepAlive = false;
    });
    this.goAway();
  }

  /** Tells HTTP/2 clients to move on. Their sessions close once their requests are answered. */
  goAway(): void {
    this.isGoingAway = true;
    for (const session of this.sessions) session.close();
  }

  // The HTTP server's own `close` cuts a response that has ended but is still being sent.
  stopAccepting(): void {
    if (this.server.listening) NetServer.prototype.close.call(this.server);
  }

  /** Leaves WebSockets to their gateways. */
  cutRequests(): void {
    for (const socket of this.sockets) if (socket._httpMessage) socket.destroy();
    for (const session of this.sessions) session.destroy();
  }
}

function keepWhileOpen<T extends NodeJS.EventEmitter>(open: Set<T>, connection: T): void {
  open.add(connection);
  connection.once('close', () => open.delete(connection));
}
