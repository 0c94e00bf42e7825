import { describe, expect, it } from '@jest/globals';
import { type ArgumentsHost, Catch, type ExecutionContext, UseFilters } from '@nestjs/common';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import {
  BaseWsExceptionFilter,
  MessageBody,
  SubscribeMessage,
  WebSocketGateway,
  WsException,
} from '@nestjs/websockets';
import { CircuitOpenError, Degrade, Idempotent, Retry, Signal, Timeout } from 'nestjs-ballast';
import { defer, NEVER, Observable, of } from 'rxjs';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { serve } from '../support/app.js';
import { never, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { Flaky, quickly, SecretService } from './dependency.js';

const reply = (data: unknown) => ({ event: 'reply', data });

@Catch(CircuitOpenError)
class OpenFilter extends BaseWsExceptionFilter {
  override catch(error: CircuitOpenError, host: ArgumentsHost) {
    super.catch(new WsException({ mine: error.policy }), host);
  }
}

@WebSocketGateway()
class SecretGateway {
  readonly flaky = new Flaky();
  readonly signals: AbortSignal[] = [];
  charges = 0;

  constructor(private readonly secret: SecretService) {}

  @Retry(quickly)
  @SubscribeMessage('above')
  above() {
    return reply(this.flaky.run('above'));
  }

  @SubscribeMessage('below')
  @Retry(quickly)
  below() {
    return reply(this.flaky.run('below'));
  }

  @Retry(quickly)
  @SubscribeMessage('declared')
  declared(): Observable<unknown> {
    return defer(() => of(reply(this.flaky.run('declared'))));
  }

  @Retry(quickly)
  @SubscribeMessage('undeclared')
  undeclared() {
    return defer(() => of(reply(this.flaky.run('undeclared'))));
  }

  @SubscribeMessage('open')
  open() {
    return this.secret.guarded();
  }

  @UseFilters(OpenFilter)
  @SubscribeMessage('filtered')
  filtered() {
    return this.secret.guarded();
  }

  @Timeout(5)
  @SubscribeMessage('silent')
  silent(): Observable<never> {
    return NEVER;
  }

  @Timeout(5)
  @SubscribeMessage('signal')
  signal(@MessageBody() _data: unknown, @Signal() signal: AbortSignal) {
    this.signals.push(signal);
    return never();
  }

  @Degrade((_error, context: ExecutionContext) =>
    reply([context.getType(), context.switchToWs().getData(), context.switchToWs().getPattern()]),
  )
  @SubscribeMessage('degrade')
  degrade(@MessageBody('id') _id: number) {
    throw new Error('down');
  }

  @Idempotent({ key: (_client, order) => order.id })
  @SubscribeMessage('charge')
  charge(_client: unknown, _order: unknown) {
    return reply(++this.charges);
  }
}

async function connect(library: string, url: string) {
  const received: { event: string; data: any }[] = [];
  let send: (event: string, data: unknown) => void;
  if (library === 'ws') {
    const socket = new WebSocket(url.replace('http', 'ws'));
    afterTest(() => socket.terminate());
    socket.on('message', (message) => received.push(JSON.parse(String(message))));
    await new Promise((resolve) => socket.on('open', resolve));
    send = (event, data) => socket.send(JSON.stringify({ event, data }));
  } else {
    const socket = io(url, { forceNew: true, reconnection: false });
    afterTest(() => socket.close());
    socket.onAny((event, data) => received.push({ event, data }));
    send = (event, data) => socket.emit(event, data);
  }
  return async (event: string, data: unknown = {}) => {
    send(event, data);
    await until(() => received.length > 0);
    return received.shift()!;
  };
}

describe.each(['socket.io', 'ws'])('a %s gateway', (library) => {
  async function start() {
    const { app, url, resilience } = await serve(
      'express',
      { providers: [SecretGateway, SecretService] },
      undefined,
      (app) => app.useWebSocketAdapter(library === 'ws' ? new WsAdapter(app) : new IoAdapter(app)),
    );
    resilience.circuitBreaker('secret-breaker').trip();
    return { url, ask: await connect(library, url), gateway: app.get(SecretGateway) };
  }

  it('finds and retries handlers, whatever the order of decorators and the result', async () => {
    const { ask } = await start();
    for (const name of ['above', 'below', 'declared', 'undeclared']) {
      expect(await ask(name)).toEqual(reply(`${name} 2`));
    }
  });

  it('sends our code as an exception event', async () => {
    const { ask } = await start();
    const refusal = await ask('open');
    expect(refusal).toMatchObject({
      event: 'exception',
      data: { status: 'error', code: 'CIRCUIT_OPEN', cause: { pattern: 'open' } },
    });
    expect(JSON.stringify(refusal)).not.toMatch(/secret/i);
    expect((await ask('silent')).data.code).toBe('TIMEOUT');
  });

  it('lets the user’s filter answer instead', async () => {
    const { ask } = await start();
    expect((await ask('filtered')).data).toEqual({ mine: 'secret-breaker' });
    expect(await ask('above')).toEqual(reply('above 2'));
  });

  it('aborts a handler’s @Signal()', async () => {
    const { ask, gateway } = await start();
    expect((await ask('signal')).data.code).toBe('TIMEOUT');
    expect(gateway.signals.map(({ aborted }) => aborted)).toEqual([true]);
  });

  it('degrades with the message’s ExecutionContext', async () => {
    const { ask } = await start();
    expect(await ask('degrade', { id: 7 })).toEqual(reply(['ws', { id: 7 }, 'degrade']));
  });

  it('runs a message once, though it is sent again on a new connection', async () => {
    const { ask, url } = await start();
    const again = await connect(library, url);
    expect(await ask('charge', { id: 'a', amount: 1 })).toEqual(reply(1));
    expect(await again('charge', { id: 'a', amount: 1 })).toEqual(reply(1));
    expect((await ask('charge', { id: 'a', amount: 2 })).data.code).toBe('IDEMPOTENCY_KEY_REUSED');
  });
});
