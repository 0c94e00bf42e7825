import type { Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Server as TlsServer } from 'node:tls';

/** Node keeps a connection's current response here. Reading it spares us a hook on each request. */
type HttpSocket = Socket & { _httpMessage?: (ServerResponse & { _header?: string }) | null };

/** The open connections of the application's HTTP server. */
export class HttpConnections {
  private readonly sockets = new Set<HttpSocket>();

  constructor(private readonly server: Server) {
    server.on(server instanceof TlsServer ? 'secureConnection' : 'connection', (socket: Socket) => {
      this.sockets.add(socket);
      socket.once('close', () => this.sockets.delete(socket));
    });
  }

  /** Whether a request awaits its answer. An event stream has no end to wait for. */
  get busy(): boolean {
    return [...this.sockets].some(
      ({ _httpMessage: response }) =>
        response && !/^content-type: text\/event-stream/im.test(response._header ?? ''),
    );
  }

  /** Says `Connection: close` from now on. Just closing would race the client's next request. */
  endKeepAlive(): void {
    for (const { _httpMessage: response } of this.sockets) {
      if (response && !response.headersSent) response.shouldKeepAlive = false;
    }
    this.server.prependListener('request', (_request, response: ServerResponse) => {
      response.shouldKeepAlive = false;
    });
  }

  stopAccepting(): void {
    if (this.server.listening) this.server.close();
  }

  /** Leaves WebSockets to their gateways. */
  cutRequests(): void {
    for (const socket of this.sockets) if (socket._httpMessage) socket.destroy();
  }
}
