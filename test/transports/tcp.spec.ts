import { describe, expect, it } from '@jest/globals';
import {
  type ArgumentsHost,
  Catch,
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  type ModuleMetadata,
  Scope,
  UseFilters,
  UseGuards,
} from '@nestjs/common';
import { INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { APP_FILTER } from '@nestjs/core';
import {
  BaseRpcExceptionFilter,
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  RpcException,
  TcpContext,
  Transport,
} from '@nestjs/microservices';
import {
  Bulkhead,
  CircuitOpenError,
  classify,
  Degrade,
  Idempotent,
  Retry,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import { defer, lastValueFrom, NEVER, Observable, of, throwError, toArray } from 'rxjs';
import { failure, never, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { freePort } from '../support/servers/server-process.js';
import { Flaky, quickly, SecretService } from './dependency.js';
import { type Kind, kinds, startMicroservice } from './microservice.js';

@Injectable()
class AsksDependency {
  constructor(private readonly secret: SecretService) {}

  async canActivate() {
    return Boolean(await this.secret.guarded());
  }
}

@Catch(CircuitOpenError)
class OpenFilter {
  catch(error: CircuitOpenError) {
    return throwError(() => ({ mine: error.policy }));
  }
}

@Catch()
class DelegatingFilter extends BaseRpcExceptionFilter {
  static seen: unknown[] = [];

  override catch(error: unknown, host: ArgumentsHost) {
    DelegatingFilter.seen.push(error);
    return super.catch(error, host);
  }
}

@Controller()
class SecretController {
  readonly flaky = new Flaky();
  readonly signals: AbortSignal[] = [];
  charges = 0;

  constructor(private readonly secret: SecretService) {}

  @Retry(quickly)
  @MessagePattern('above')
  above() {
    return this.flaky.run('above');
  }

  @MessagePattern('below')
  @Retry(quickly)
  below() {
    return this.flaky.run('below');
  }

  @Retry(quickly)
  @EventPattern('event')
  event() {
    this.flaky.run('event');
  }

  @EventPattern('lost')
  lost() {
    return this.secret.hang();
  }

  @Get('open')
  @MessagePattern('open')
  open() {
    return this.secret.guarded();
  }

  @Get('plain')
  plain() {
    return 'plain';
  }

  @UseGuards(AsksDependency)
  @MessagePattern('guarded')
  guarded() {
    return 'in';
  }

  @UseFilters(OpenFilter)
  @MessagePattern('filtered')
  filtered() {
    return this.secret.guarded();
  }

  @UseFilters(DelegatingFilter)
  @MessagePattern('delegated')
  delegated(own: boolean) {
    return own ? Promise.reject(new Error('mine')) : this.secret.guarded();
  }

  @Timeout('10s')
  @MessagePattern('refuse')
  refuse() {
    throw new RpcException({ reason: 'no' });
  }

  @Retry(quickly)
  @Bulkhead({ maxConcurrent: 1 })
  @MessagePattern('declared')
  declared(): Observable<string> {
    return defer(() => of(this.flaky.run('declared'), 'more'));
  }

  @Retry(quickly)
  @Bulkhead({ maxConcurrent: 1 })
  @MessagePattern('undeclared')
  undeclared() {
    return defer(() => of(this.flaky.run('undeclared'), 'more'));
  }

  @Timeout(5)
  @MessagePattern('silent declared')
  silentDeclared(): Observable<never> {
    return NEVER;
  }

  @Timeout(5)
  @MessagePattern('silent undeclared')
  silentUndeclared() {
    return NEVER;
  }

  @Timeout(5)
  @MessagePattern('signal')
  signal(@Payload() _data: unknown, @Signal() signal: AbortSignal, @Ctx() _context: TcpContext) {
    this.signals.push(signal);
    return never();
  }

  @Timeout(5)
  @MessagePattern('bare signal')
  bareSignal(_data: unknown, @Signal() signal: AbortSignal) {
    this.signals.push(signal);
    return never();
  }

  @Degrade((_error, context: ExecutionContext) => ({
    type: context.getType(),
    data: context.switchToRpc().getData(),
    pattern: context.switchToRpc().getContext<TcpContext>().getPattern(),
    handler: context.getHandler().name,
  }))
  @MessagePattern('degrade')
  degrade(@Payload('id') _id: number) {
    throw new Error('down');
  }

  @Idempotent({ key: (order) => order.id })
  @MessagePattern('charge')
  charge(@Payload() _order: unknown, @Ctx() _context: TcpContext) {
    return ++this.charges;
  }
}

async function start(kind: Kind, metadata: ModuleMetadata = {}) {
  const options = { host: '127.0.0.1', port: await freePort() };
  const started = await startMicroservice(
    kind,
    {
      controllers: [SecretController, ...(metadata.controllers ?? [])],
      providers: [SecretService, ...(metadata.providers ?? [])],
    },
    { transport: Transport.TCP, options },
  );
  const client = ClientProxyFactory.create({ transport: Transport.TCP, options });
  afterTest(() => client.close());
  started.resilience.circuitBreaker('secret-breaker').trip();
  return {
    ...started,
    client,
    controller: started.app.get(SecretController),
    send: (pattern: string, data: unknown = {}) => lastValueFrom(client.send(pattern, data)),
  };
}

describe.each(kinds)('a %s TCP microservice', (kind) => {
  it('finds handlers with our decorators above and below the pattern', async () => {
    const { send, client, controller } = await start(kind);
    expect([await send('above'), await send('below')]).toEqual(['above 2', 'below 2']);
    client.emit('event', {});
    await until(() => controller.flaky.runs.event === 2);
  });

  it.each(['open', 'guarded'])('sends the code of a provider’s error: %s', async (pattern) => {
    const { send } = await start(kind);
    const reply = await failure(send(pattern));
    expect(reply).toMatchObject({ status: 'error', code: 'CIRCUIT_OPEN', statusCode: 503 });
    expect(JSON.stringify(reply)).not.toMatch(/secret/i);
  });

  it('lets a handler’s own filter answer first', async () => {
    const { send } = await start(kind);
    expect(await failure(send('filtered'))).toEqual({ mine: 'secret-breaker' });
  });

  it('lets a global filter answer first, wherever Nest applies it', async () => {
    const { send } = await start(kind, {
      providers: [{ provide: APP_FILTER, useClass: OpenFilter }],
    });
    expect(await failure(send('open'))).toMatchObject(
      kind === 'hybrid' ? { code: 'CIRCUIT_OPEN' } : { mine: 'secret-breaker' },
    );
    expect(await failure(send('silent declared'))).toMatchObject({ code: 'TIMEOUT' });
  });
});

describe('a TCP microservice', () => {
  it('keeps the code when a filter leaves the error to Nest’s base class', async () => {
    const { send } = await start('standalone');
    expect(await failure(send('delegated', false))).toMatchObject({ code: 'CIRCUIT_OPEN' });
    expect(DelegatingFilter.seen.at(-1)).toBeInstanceOf(CircuitOpenError);
    expect(await failure(send('delegated', true))).toEqual({
      status: 'error',
      message: 'Internal server error',
    });
  });

  it('leaves the handler’s own exception alone', async () => {
    const { send } = await start('standalone');
    expect(await failure(send('refuse'))).toEqual({ reason: 'no' });
  });

  it('logs our error from an event handler, as nobody is sent it', async () => {
    const { client } = await start('standalone');
    client.emit('lost', {});
    await until(() => logged(/^error: lost failed: .*timed out/).length === 1);
  });

  it.each(['declared', 'undeclared'])(
    'retries, streams and times out a %s Observable',
    async (name) => {
      const { client, send } = await start('standalone');
      const all = () => lastValueFrom(client.send(name, {}).pipe(toArray()));
      expect(await all()).toEqual([`${name} 2`, 'more']);
      expect(await all()).toEqual([`${name} 3`, 'more']);
      expect(await failure(send(`silent ${name}`))).toMatchObject({ code: 'TIMEOUT' });
    },
  );

  it.each(['signal', 'bare signal'])('aborts the @Signal() of "%s"', async (pattern) => {
    const { send, controller } = await start('standalone');
    expect(await failure(send(pattern))).toMatchObject({ code: 'TIMEOUT' });
    expect(controller.signals.map(({ aborted }) => aborted)).toEqual([true]);
  });

  it('degrades with the message’s ExecutionContext', async () => {
    const { send } = await start('standalone');
    expect(await send('degrade', { id: 7 })).toEqual({
      type: 'rpc',
      data: { id: 7 },
      pattern: 'degrade',
      handler: 'degrade',
    });
  });

  it('runs a repeated message once, and refuses its key for other data', async () => {
    const { send } = await start('standalone');
    const order = { id: 'a', amount: 1 };
    expect(await Promise.all([send('charge', order), send('charge', order)])).toEqual([1, 1]);
    const reply = await failure(send('charge', { ...order, amount: 2 }));
    expect(reply.code).toBe('IDEMPOTENCY_KEY_REUSED');
    expect(classify(reply)).toBe('permanent');
  });

  it('applies class decorators to own and inherited handlers of a request-scoped controller', async () => {
    const flaky = new Flaky();
    class Base {
      @MessagePattern('inherited')
      inherited() {
        return flaky.run('inherited');
      }
    }
    @Controller({ scope: Scope.REQUEST })
    @Retry(quickly)
    @Degrade((_error, context: ExecutionContext) => context.getType(), {
      handleIf: (error) => error.message === 'down',
    })
    class Scoped extends Base {
      @MessagePattern('down')
      down() {
        throw new Error('down');
      }

      @Timeout(5)
      @MessagePattern('slow')
      slow() {
        return never();
      }
    }
    const { send } = await start('standalone', { controllers: [Scoped] });
    expect([await send('inherited'), await send('down')]).toEqual(['inherited 2', 'rpc']);
    expect(await failure(send('slow'))).toMatchObject({ code: 'TIMEOUT' });
  });

  it('leaves HTTP routes as they are, also one that takes messages', async () => {
    const { get } = await start('hybrid');
    const response = await get!('/open');
    expect([response.status, await response.json()]).toMatchObject([503, { code: 'CIRCUIT_OPEN' }]);
    const { plain, open } = SecretController.prototype;
    for (const target of [SecretController, plain, open]) {
      expect(Reflect.getMetadata(INTERCEPTORS_METADATA, target)).toBeUndefined();
    }
  });
});
