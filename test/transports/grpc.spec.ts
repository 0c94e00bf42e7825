import { fileURLToPath } from 'node:url';
import { credentials, loadPackageDefinition, Metadata, status } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, type ExecutionContext, Injectable, UseFilters } from '@nestjs/common';
import {
  GrpcExceptionFilter,
  GrpcMethod,
  GrpcStreamCall,
  GrpcStreamMethod,
  Transport,
} from '@nestjs/microservices';
import {
  Bulkhead,
  CancelOn,
  CircuitBreaker,
  currentCall,
  Degrade,
  Idempotent,
  MemoryIdempotencyStore,
  OutboundRateLimit,
  Retry,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import { concat, lastValueFrom, NEVER, Observable, of, reduce } from 'rxjs';
import { boot } from '../support/app.js';
import { deferred, failure, never, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { freePort } from '../support/servers/server-process.js';
import { Flaky, quickly, SecretService } from './dependency.js';
import { type Kind, startMicroservice } from './microservice.js';

type Text = { text: string };
const protoPath = fileURLToPath(new URL('shop.proto', import.meta.url));
const { shop } = loadPackageDefinition(loadSync(protoPath)) as any;
const join = (parts: Observable<Text>) =>
  lastValueFrom(parts.pipe(reduce((all, { text }) => ({ text: all.text + text }), { text: '' })));

@Injectable()
class Backend {
  readonly calls: { signal: AbortSignal; remainingMs: number }[] = [];
  readonly answer = deferred<string>();

  @CircuitBreaker({ name: 'backend', minimumCalls: 1 })
  @Timeout('1h')
  async wait(@Signal() signal?: AbortSignal) {
    this.calls.push({ signal: signal!, remainingMs: currentCall().remainingMs });
    return { text: await this.answer.promise };
  }

  @OutboundRateLimit({ limit: 1, interval: '1h' })
  async limited() {
    return 'ok';
  }
}

@Controller()
class Shop {
  readonly flaky = new Flaky();
  readonly signals: AbortSignal[] = [];
  private shared?: Promise<Text>;

  constructor(
    private readonly secret: SecretService,
    private readonly backend: Backend,
  ) {}

  @Retry(quickly)
  @GrpcMethod()
  above() {
    return { text: this.flaky.run('above') };
  }

  @GrpcMethod()
  @Retry(quickly)
  below() {
    return { text: this.flaky.run('below') };
  }

  @GrpcMethod()
  async ask({ text }: Text) {
    if (text === 'single') await Promise.all([1, 2].map(() => this.secret.single(never())));
    if (text === 'limited') await Promise.all([1, 2].map(() => this.backend.limited()));
    return { text: await this.secret[text]() };
  }

  @UseFilters(GrpcExceptionFilter)
  @GrpcMethod()
  filtered() {
    return this.secret.hang();
  }

  @CancelOn()
  @GrpcMethod()
  wait() {
    return this.backend.wait();
  }

  @Timeout('1h')
  @GrpcMethod()
  share() {
    this.signals.push(currentCall().signal);
    return (this.shared ??= this.backend.wait());
  }

  @CancelOn()
  @GrpcMethod()
  shareAndCancel() {
    return this.share();
  }

  @Idempotent({ key: () => 'one' })
  @GrpcMethod()
  charge(_order: Text, _metadata: Metadata, _call: unknown) {
    return this.backend.wait();
  }

  @Idempotent({ key: ({ text }: Text) => text, wait: 0, onUnknown: 'refuse' })
  @GrpcMethod()
  refund({ text }: Text) {
    return text === 'cut off' ? this.secret.hang() : this.backend.wait();
  }

  @Degrade((_error, context: ExecutionContext) => ({
    text: `${context.getType()} ${context.switchToRpc().getContext<Metadata>().get('tenant')}`,
  }))
  @GrpcMethod()
  degrade() {
    throw new Error('down');
  }

  @Bulkhead({ name: 'watchers', maxConcurrent: 1 })
  @GrpcMethod()
  watch(): Observable<Text> {
    return concat(of({ text: 'first' }), NEVER);
  }

  @Timeout('10s')
  @GrpcStreamMethod()
  joinAbove(parts: Observable<Text>) {
    return join(parts);
  }

  @GrpcStreamMethod()
  @Bulkhead({ name: 'joins', maxConcurrent: 1, maxQueue: 1 })
  joinBelow(parts: Observable<Text>): Observable<Text> {
    return parts.pipe(reduce((all, { text }) => ({ text: all.text + text }), { text: '' }));
  }

  @Timeout('10s')
  @GrpcStreamMethod()
  echoAbove(parts: Observable<Text>) {
    return parts;
  }

  @GrpcStreamMethod()
  @Timeout('10s')
  echoBelow(parts: Observable<Text>) {
    return parts;
  }

  @Timeout(5)
  @GrpcStreamCall()
  raw() {
    return never();
  }
}

async function start(kind: Kind = 'standalone') {
  const url = `127.0.0.1:${await freePort()}`;
  const { app, resilience } = await startMicroservice(
    kind,
    { controllers: [Shop], providers: [SecretService, Backend] },
    { transport: Transport.GRPC, options: { url, package: 'shop', protoPath } },
  );
  const client = new shop.Shop(url, credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
    'grpc.enable_retries': 0,
  });
  afterTest(() => client.close());
  resilience.circuitBreaker('secret-breaker').trip();

  const ask = (method: string, text = '', metadata = {}, options = {}) => {
    const outcome = deferred<{ error: any; text?: string; headers?: Metadata }>();
    let headers: Metadata | undefined;
    const call = client[method]({ text }, toMetadata(metadata), options, (error, reply) =>
      outcome.resolve({ error, text: reply?.text, headers }),
    );
    call.on('metadata', (received) => (headers = received));
    return Object.assign(outcome.promise, { cancel: () => call.cancel() });
  };
  return { client, ask, resilience, backend: app.get(Backend), signals: app.get(Shop).signals };
}

function toMetadata(entries: Record<string, string>) {
  const metadata = new Metadata();
  for (const [key, value] of Object.entries(entries)) metadata.set(key, value);
  return metadata;
}

describe.each(['standalone', 'hybrid'] as const)('a %s gRPC service', (kind) => {
  it('finds methods with our decorators above and below', async () => {
    const { ask } = await start(kind);
    expect([(await ask('Above')).text, (await ask('Below')).text]).toEqual(['above 2', 'below 2']);
  });

  it.each([
    ['guarded', 'CIRCUIT_OPEN', status.UNAVAILABLE],
    ['hang', 'TIMEOUT', status.DEADLINE_EXCEEDED],
    ['single', 'BULKHEAD_FULL', status.RESOURCE_EXHAUSTED],
    ['limited', 'RATE_LIMITED', status.RESOURCE_EXHAUSTED],
  ])('answers a provider’s failure in %s with %s', async (method, code, grpcStatus) => {
    const { error } = await (await start(kind)).ask('Ask', method);
    expect(error.code).toBe(grpcStatus);
    expect(error.details).toMatch(new RegExp(`^${code}: `));
    expect(error.details).not.toMatch(/secret|backend/i);
    expect(error.metadata.get('x-error-code')).toEqual([code]);
  });

  it('cancels the work when the client does, without blaming the dependency', async () => {
    const { ask, backend, resilience } = await start(kind);
    const call = ask('Wait');
    await until(() => backend.calls.length === 1);
    call.cancel();
    await until(() => backend.calls[0].signal.aborted);
    expect(backend.calls[0].signal.reason.name).toBe('AbortError');
    expect(resilience.circuitBreaker('backend').state).toBe('closed');
  });
});

describe('a gRPC service', () => {
  it('tells the client when to retry, and when not to', async () => {
    const { ask } = await start();
    const pushback = async (method: string) =>
      (await ask('Ask', method)).error.metadata.get('grpc-retry-pushback-ms');
    expect((await pushback('limited'))[0]).toMatch(/^[1-9]\d+$/);
    expect(await pushback('hangTwice')).toEqual(['-1']);
    expect(await pushback('hang')).toEqual([]);
  });

  it.each([
    ['Share', { text: 'done', error: null }],
    ['ShareAndCancel', { error: { code: status.UNAVAILABLE } }],
  ])('answers a call to %s that shared a cancelled one’s work', async (method, expected) => {
    const { ask, backend, signals } = await start();
    const first = ask(method);
    await until(() => signals.length === 1);
    const second = ask(method);
    await until(() => signals.length === 2);
    first.cancel();
    await until(() => signals[0].aborted);
    backend.answer.resolve('done');
    expect(await second).toMatchObject(expected);
  });

  it('keeps the status under Nest’s own gRPC filter', async () => {
    const { error } = await (await start()).ask('Filtered');
    expect(error.code).toBe(status.DEADLINE_EXCEEDED);
  });

  it('shortens the deadline to the client’s, and does not abort on success', async () => {
    const { ask, backend } = await start();
    backend.answer.resolve('done');
    expect((await ask('Wait', '', {}, { deadline: Date.now() + 60_000 })).text).toBe('done');
    await ask('Above');
    expect(backend.calls[0].remainingMs).toBeGreaterThan(0);
    expect(backend.calls[0].remainingMs).toBeLessThan(61_000);
    expect(backend.calls[0].signal.aborted).toBe(false);
  });

  it('ends the work in TIMEOUT at the deadline, without blaming the dependency', async () => {
    const { ask, backend, resilience } = await start();
    await ask('Above');
    // As a bare header, the deadline is kept by the server alone.
    const { error } = await ask('Wait', '', { 'grpc-timeout': '1S' });
    expect(error.code).toBe(status.DEADLINE_EXCEEDED);
    await until(() => backend.calls[0].signal.aborted);
    expect(backend.calls[0].signal.reason.code).toBe('TIMEOUT');
    expect(resilience.circuitBreaker('backend').state).toBe('closed');
  });

  it('finishes an @Idempotent method whose client left, and replays it', async () => {
    const { ask, backend } = await start();
    const first = ask('Charge', 'order', { attempt: '1' });
    await until(() => backend.calls.length === 1);
    first.cancel();
    await ask('Above');
    expect(backend.calls[0].signal.aborted).toBe(false);
    backend.answer.resolve('paid');
    expect((await ask('Charge', 'order', { attempt: '2' })).text).toBe('paid');
    expect(backend.calls).toHaveLength(1);
    const { error } = await ask('Charge', 'another order');
    expect(error.code).toBe(status.INVALID_ARGUMENT);
    expect(error.metadata.get('x-error-code')).toEqual(['IDEMPOTENCY_KEY_REUSED']);
  });

  it('gives each refusal of a key the status that says whether to retry', async () => {
    const { ask, backend } = await start();
    const refusal = async (key: string) => {
      const { error } = await ask('Refund', key);
      return [error.code, ...error.metadata.get('x-error-code')];
    };
    expect(await refusal('')).toEqual([status.INVALID_ARGUMENT, 'IDEMPOTENCY_KEY_REQUIRED']);

    const first = ask('Refund', 'running');
    await until(() => backend.calls.length === 1);
    expect(await refusal('running')).toEqual([status.ABORTED, 'IDEMPOTENCY_KEY_IN_USE']);
    backend.answer.resolve('done');
    await first;

    await refusal('cut off');
    expect(await refusal('cut off')).toEqual([
      status.FAILED_PRECONDITION,
      'IDEMPOTENCY_OUTCOME_UNKNOWN',
    ]);

    jest.spyOn(MemoryIdempotencyStore.prototype, 'claim').mockRejectedValueOnce(new Error('down'));
    expect(await refusal('new')).toEqual([status.UNAVAILABLE, 'IDEMPOTENCY_STORE_UNAVAILABLE']);
  });

  it('degrades with the call’s context, and says so from any depth', async () => {
    const { ask } = await start();
    expect((await ask('Degrade', '', { tenant: 'acme' })).text).toBe('rpc acme');
    const { text, headers } = await ask('Ask', 'degraded');
    expect([text, headers?.get('x-degraded')]).toEqual(['cached', ['prices%2C %C3%A9']]);
  });

  it('holds a slot for a response stream until its client leaves', async () => {
    const { client, resilience } = await start();
    const first = client.Watch({}).on('error', () => undefined);
    await new Promise((resolve) => first.on('data', resolve));
    const refusal: any = await new Promise((resolve) => client.Watch({}).on('error', resolve));
    expect(refusal.code).toBe(status.RESOURCE_EXHAUSTED);
    first.cancel();
    await until(() => resilience.bulkhead('watchers').active === 0);
  });

  it.each(['JoinAbove', 'JoinBelow'])('loses no message of a request stream: %s', async (name) => {
    const { client } = await start();
    const reply = await new Promise((resolve) => {
      const call = client[name]((error, value) => resolve(error ?? value));
      for (const text of 'abc') call.write({ text });
      call.end();
    });
    expect(reply).toEqual({ text: 'abc' });
  });

  it('keeps the messages of a request stream that waits for a slot', async () => {
    const { ask, client, resilience } = await start();
    const replies: unknown[] = [];
    const open = () => client.JoinBelow((error, reply) => replies.push(error ?? reply.text));
    const first = open();
    first.write({ text: 'a' });
    await until(() => resilience.bulkhead('joins').active === 1);
    const second = open();
    second.write({ text: 'b' });
    await until(() => resilience.bulkhead('joins').queued === 1);
    await ask('Above');
    second.end({ text: 'c' });
    first.end();
    await until(() => replies.length === 2);
    expect(replies.sort()).toEqual(['a', 'bc']);
  });

  it('refuses at boot to retry a method that reads a request stream', async () => {
    @Controller()
    class Uploads {
      @Retry()
      @GrpcStreamMethod()
      upload(parts: Observable<Text>) {
        return join(parts);
      }
    }
    const error = await failure(boot({ controllers: [Uploads] }));
    expect(error.message).toMatch(/Uploads\.upload.*request stream/);
  });

  it.each(['EchoAbove', 'EchoBelow'])('streams both ways: %s', async (name) => {
    const call = (await start()).client[name]();
    for (const text of 'abc') call.write({ text });
    call.end();
    expect(await call.toArray()).toEqual([{ text: 'a' }, { text: 'b' }, { text: 'c' }]);
  });

  it('answers for a @GrpcStreamCall', async () => {
    const { client } = await start();
    const error: any = await new Promise((resolve) => client.Raw(resolve).end());
    expect(error.metadata.get('x-error-code')).toEqual(['TIMEOUT']);
  });
});
