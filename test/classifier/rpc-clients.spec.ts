import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import { describe, expect, it } from '@jest/globals';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, MessagePattern, RpcException, Transport } from '@nestjs/microservices';
import { firstValueFrom, timeout } from 'rxjs';
import { serverAdvice } from '../../lib/classify/server-advice.js';
import { stopped } from '../http/server.js';
import { deferred, failure, never } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { verdict } from './verdict.js';

describe('grpc-js', () => {
  const same = (bytes: Buffer) => bytes;

  async function listen(handler: grpc.handleUnaryCall<Buffer, Buffer>) {
    const server = new grpc.Server();
    server.register('/Test/Run', handler, same, same, 'unary');
    const credentials = grpc.ServerCredentials.createInsecure();
    const port = await promisify(server.bindAsync.bind(server))('127.0.0.1:0', credentials);
    afterTest(() => server.forceShutdown());
    return { server, port };
  }

  function call(port: number, options: grpc.CallOptions = {}) {
    const client = new grpc.Client(`127.0.0.1:${port}`, grpc.credentials.createInsecure());
    afterTest(() => client.close());
    const error = deferred<unknown>();
    const body = Buffer.from('x');
    const running = client.makeUnaryRequest('/Test/Run', same, same, body, options, error.resolve);
    return { running, error: error.promise };
  }

  it.each([
    ['NOT_FOUND', 'permanent'],
    ['UNAUTHENTICATED', 'bug'],
    ['RESOURCE_EXHAUSTED', 'transient'],
    ['ABORTED', 'transient'],
    ['UNAVAILABLE', 'transient?'],
  ])('%s is %s, and brings its pushback', async (name, kind) => {
    const metadata = new grpc.Metadata();
    metadata.set('grpc-retry-pushback-ms', '250');
    const { port } = await listen((_call, done) => done({ code: grpc.status[name], metadata }));
    const error = await call(port).error;
    expect([verdict(error), serverAdvice(error).waitMs]).toEqual([kind, 250]);
  });

  it('a refused connection', async () => {
    expect(verdict(await call((await stopped()).port).error)).toBe('transient');
  });

  it('a deadline, and a cancellation', async () => {
    const { port } = await listen(() => undefined);
    expect(verdict(await call(port, { deadline: Date.now() + 50 }).error)).toBe('transient?');
    const { running, error } = call(port);
    running.cancel();
    expect(verdict(await error)).toBe('transient?');
  });

  it('a server that dies during the call', async () => {
    const { server, port } = await listen(() => setImmediate(() => server.forceShutdown()));
    expect(verdict(await call(port).error)).toBe('transient?');
  });
});

describe("Nest's ClientProxy", () => {
  function clientOf(port: number) {
    const options = { host: '127.0.0.1', port };
    const client = ClientProxyFactory.create({ transport: Transport.TCP, options });
    afterTest(() => client.close());
    return client;
  }

  async function connect(handler: () => unknown) {
    @Controller()
    class Handlers {
      @MessagePattern('run')
      run() {
        return handler();
      }
    }
    @Module({ controllers: [Handlers] })
    class Service {}
    const { port } = await stopped();
    const app = await NestFactory.createMicroservice(Service, {
      transport: Transport.TCP,
      options: { host: '127.0.0.1', port },
      logger: false,
    });
    await app.listen();
    afterTest(() => app.close());
    const sockets: any[] = [];
    app.unwrap<any>().on('connection', (socket) => sockets.push(socket));
    return { client: clientOf(port), sockets };
  }

  it.each([
    ['an RpcException', new RpcException('Insufficient funds'), 'permanent'],
    ['one with a 503', new RpcException({ statusCode: 503 }), 'transient'],
    ['one with a 404', new RpcException({ statusCode: 404 }), 'permanent'],
    ['one whose object says nothing', new RpcException({ message: 'No stock' }), 'transient?'],
    ['an unhandled error', new Error('boom'), 'transient?'],
  ])('%s', async (_name, thrown, kind) => {
    const { client } = await connect(() => Promise.reject(thrown));
    expect(verdict(await failure(firstValueFrom(client.send('run', 1))))).toBe(kind);
  });

  it("no handler, and rxjs's timeout", async () => {
    const { client } = await connect(never);
    expect(verdict(await failure(firstValueFrom(client.send('other', 1))))).toBe('permanent');
    const impatient = client.send('run', 1).pipe(timeout(20));
    expect(verdict(await failure(firstValueFrom(impatient)))).toBe('transient?');
  });

  it('a lost and a refused connection', async () => {
    const { client, sockets } = await connect(() => (sockets[0].destroy(), never()));
    expect(verdict(await failure(firstValueFrom(client.send('run', 1))))).toBe('transient?');
    const refused = clientOf((await stopped()).port).send('run', 1);
    expect(verdict(await failure(firstValueFrom(refused)))).toBe('transient');
  });
});
