import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

export const MODES = ['healthy', 'slow', 'flaky', 'hung', 'down'] as const;
export type Mode = (typeof MODES)[number];

export interface Answer {
  status: number;
  body: unknown;
}

const SLOW_MS = 500;

/** A real HTTP server on loopback that misbehaves on demand. */
export class FakeServer {
  mode: Mode = 'healthy';
  /** How many requests have arrived since the mode was set. */
  requests = 0;

  private readonly server = createServer((request, response) => {
    this.serve(request, response).catch(() => response.destroy());
  });

  constructor(private readonly handle: (request: IncomingMessage) => Answer | Promise<Answer>) {}

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  async start(): Promise<void> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }

  become(mode: Mode): void {
    this.mode = mode;
    this.requests = 0;
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { mode } = this;
    const turn = this.requests++;
    if (mode === 'down') {
      response.destroy();
      return;
    }
    // The other faults strike after the work is done, which is the worst case for a payment.
    let answer = await this.handle(request);
    if (mode === 'hung') return;
    if (mode === 'slow') await sleep(SLOW_MS);
    if (mode === 'flaky' && turn % 3 === 0) answer = { status: 500, body: { error: 'flaky' } };
    response.writeHead(answer.status, { 'content-type': 'application/json' });
    response.end(JSON.stringify(answer.body));
  }
}
