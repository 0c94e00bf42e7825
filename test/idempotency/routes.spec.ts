import { request as httpRequest } from 'node:http';
import { Readable } from 'node:stream';
import { gunzipSync, gzipSync } from 'node:zlib';
import { describe, expect, it, jest } from '@jest/globals';
import fastifyCompress from '@fastify/compress';
import {
  applyDecorators,
  Catch,
  ClassSerializerInterceptor,
  Controller,
  Header,
  HttpCode,
  HttpException,
  Module,
  NotFoundException,
  Post,
  Redirect,
  RequestTimeoutException,
  Res,
  ServiceUnavailableException,
  StreamableFile,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { Exclude } from 'class-transformer';
import compression from 'compression';
import {
  currentCall,
  detach,
  Fallback,
  Idempotent,
  type IdempotentOptions,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { from, map, mergeMap, of, race, retry } from 'rxjs';
import { platforms, serve } from '../support/app.js';
import { deferred, delay, never, track, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { connectionLost, LedgerStore } from './ledger-store.js';

class Account {
  id = 7;
  @Exclude() password = 'hunter2';
}

class Prices {
  @Fallback({ value: 0 }, { label: 'prices, net' })
  async quote() {
    throw connectionLost();
  }

  @Fallback({ value: true }, { label: 'limits' })
  async mayBuy(): Promise<boolean> {
    throw connectionLost();
  }
}

const KEY = { 'idempotency-key': 'k' };
const intercept = (operator: any) =>
  UseInterceptors({ intercept: (_context, next) => next.handle().pipe(operator) });
const serialized = UseInterceptors(ClassSerializerInterceptor);

interface Setup {
  options?: IdempotentOptions;
  decorators?: any[];
  res?: 'own' | 'passthrough';
  imports?: any[];
  store?: LedgerStore;
  prepare?: (app: any) => unknown;
}

describe.each(platforms)('an idempotent route on %s', (platform) => {
  async function route(body: (run: number, res: any) => unknown, setup: Setup = {}) {
    const { store = new LedgerStore(), res } = setup;
    const state = { runs: 0 };
    const response = res ? Res({ passthrough: res === 'passthrough' }) : () => undefined;
    @Controller()
    class Orders {
      @Post('orders')
      @applyDecorators(...(setup.decorators ?? []))
      @Idempotent(setup.options)
      create(@response reply: unknown): any {
        return body(++state.runs, reply);
      }

      @Post('refunds')
      @Idempotent()
      refund() {
        return { refund: ++state.runs };
      }
    }
    const served = await serve(
      platform,
      { controllers: [Orders], imports: setup.imports },
      { idempotency: { store } },
      setup.prepare,
    );
    // Not fetch, which would undo compression and follow redirects.
    const send = (headers: object = KEY, payload: unknown = {}, path = '/orders', signal?: any) =>
      new Promise<{ status: number; headers: any; bytes: Buffer; text: string }>(
        (resolve, reject) => {
          const options = {
            method: 'POST',
            headers: { 'content-type': 'application/json', ...headers },
            signal,
          };
          httpRequest(served.url + path, options, async (reply) => {
            const bytes = Buffer.concat(await reply.toArray());
            resolve({ status: reply.statusCode!, headers: reply.headers, bytes, text: `${bytes}` });
          })
            .on('error', reject)
            .end(JSON.stringify(payload));
        },
      );
    const settled = async () => {
      await until(async () => (await send()).status !== 409);
      return send();
    };
    /** Sends one request twice, and checks that the second is a faithful replay. */
    const replayed = async () => {
      const [first, second] = [await send(), await send()];
      const content = ({ status, bytes, headers }: typeof first) => [
        status,
        bytes.toString('hex'),
        ...['content-type', 'location', 'etag', 'cache-control', 'x-degraded'].map(
          (it) => headers[it],
        ),
      ];
      expect(content(second)).toEqual(content(first));
      expect([first, second].map((it) => it.headers['idempotent-replayed'])).toEqual([
        undefined,
        'true',
      ]);
      expect(state.runs).toBe(1);
      expect(logged(/^error/)).toEqual([]);
      return { first, second };
    };
    return { ...served, state, store, send, settled, replayed };
  }
  const codeOf = ({ status, text }: any) => [status, JSON.parse(text).code];

  describe('replays', () => {
    it('in one round trip, after two for the first call', async () => {
      const { send, store } = await route((run) => ({ run }));
      const spies = (['claim', 'renew', 'complete', 'release'] as const).map((it) =>
        jest.spyOn(store, it),
      );
      await send();
      expect(spies.map((spy) => spy.mock.calls.length)).toEqual([1, 0, 1, 0]);
      await send();
      expect(spies.map((spy) => spy.mock.calls.length)).toEqual([2, 0, 1, 0]);
    });

    it('what serializers and the interceptors of any module made, and stores no more', async () => {
      let stamp = 0;
      const envelope = {
        intercept: (_: unknown, next: any) =>
          next.handle().pipe(map((data) => ({ data, at: ++stamp }))),
      };
      @Module({ providers: [{ provide: APP_INTERCEPTOR, useValue: envelope }] })
      class Envelopes {}
      const { replayed, store } = await route(() => new Account(), {
        decorators: [serialized],
        imports: [Envelopes],
      });
      const complete = jest.spyOn(store, 'complete');
      expect((await replayed()).second.text).toBe('{"data":{"id":7},"at":1}');
      const { body } = JSON.parse(complete.mock.calls[0]![1]);
      expect(Buffer.from(body, 'base64').toString()).toBe('{"data":{"id":7},"at":1}');
      expect(logged(/types/)).toEqual([]);
    });

    it('past an interceptor that reads the result', async () => {
      const decorators = [intercept(map((it: any) => ({ id: it.id })))];
      await (await route(() => new Account(), { decorators })).replayed();
    });

    it('what an exception filter made of a permanent error', async () => {
      let stamp = 0;
      @Catch()
      class Filter {
        catch(_: unknown, host: any) {
          host.switchToHttp().getResponse().status(410).send({ at: ++stamp });
        }
      }
      const { replayed } = await route(() => Promise.reject(new NotFoundException()), {
        decorators: [UseFilters(Filter)],
      });
      expect((await replayed()).second).toMatchObject({ status: 410, text: '{"at":1}' });
    });

    it('content headers and status, never cookies', async () => {
      const { replayed } = await route(
        (run, res) => {
          res
            .status(202)
            .header('location', `/orders/${run}`)
            .header('etag', '"v1"')
            .header('set-cookie', 'a=1');
          return 'é';
        },
        { res: 'passthrough', decorators: [Header('Cache-Control', 'max-age=5')] },
      );
      const { first, second } = await replayed();
      expect(second).toMatchObject({ status: 202, text: 'é', headers: { location: '/orders/1' } });
      expect([first.headers['set-cookie'], second.headers['set-cookie']]).toEqual([
        ['a=1'],
        undefined,
      ]);
    });

    const bytes = Buffer.from([0, 255, 254, 10]);
    it.each<[string, number, (run: number, res: any) => unknown, Setup]>([
      ['nothing', 201, () => undefined, {}],
      ['null', 201, () => null, {}],
      ['no content', 204, () => undefined, { decorators: [HttpCode(204)] }],
      ["an Observable's last value", 201, (run) => of(0, { run }), {}],
      ['@Redirect()', 303, (run) => ({ url: `/to/${run}` }), { decorators: [Redirect('/', 303)] }],
      [
        'bytes',
        200,
        (_, res) => void res.status(200).type('image/png').send(bytes),
        { res: 'own' },
      ],
      ['a returned reply', 202, (run, res) => res.status(202).send({ run }), { res: 'own' }],
      [
        'a reply sent later',
        202,
        (run, res) => void setTimeout(() => res.status(202).send({ run }), 20),
        { res: 'own' },
      ],
      [
        'res.redirect()',
        302,
        (run, res) => void res.status(302).redirect(`/to/${run}`),
        { res: 'own' },
      ],
      ['a 404 that it sent', 404, (run, res) => res.status(404).send({ run }), { res: 'own' }],
      [
        'a reply sent despite passthrough',
        202,
        (run, res) => void res.status(202).send({ run }),
        { res: 'passthrough' },
      ],
    ])('%s', async (_, status, body, setup) => {
      const { replayed } = await route(body, setup);
      expect((await replayed()).second.status).toBe(status);
    });

    it('what the handler sent before it threw', async () => {
      const { replayed } = await route(
        (run, res) => {
          res.status(202).send({ run });
          throw new ServiceUnavailableException();
        },
        { res: 'own' },
      );
      expect((await replayed()).first).toMatchObject({ status: 202, text: '{"run":1}' });
    });

    const big = (run: number) => JSON.stringify({ run, text: 'x'.repeat(5000) });
    const prepare = (app: any) =>
      platform === 'express' ? app.use(compression()) : app.register(fastifyCompress);
    const gzip = { ...KEY, 'accept-encoding': 'gzip' };
    const writeHead = (run: number, res: any) =>
      platform === 'express'
        ? res.writeHead(201, { 'content-type': 'text/plain' }).end(big(run))
        : res.send(big(run));
    it.each<[string, (run: number, res: any) => unknown, Setup]>([
      ['by middleware', big, { prepare }],
      ['by middleware after the head was written', writeHead, { prepare, res: 'own' }],
      [
        'by the handler',
        (run, res) => res.header('content-encoding', 'gzip').send(gzipSync(big(run))),
        { res: 'own' },
      ],
    ])('a body compressed %s, in an encoding that the client reads', async (_, body, setup) => {
      const { send } = await route(body, setup);
      const [first, plain, zipped] = [await send(gzip), await send(), await send(gzip)];
      expect([first, plain, zipped].map((it) => it.headers['content-encoding'])).toEqual([
        'gzip',
        undefined,
        'gzip',
      ]);
      expect([`${gunzipSync(first.bytes)}`, plain.text, `${gunzipSync(zipped.bytes)}`]).toEqual([
        big(1),
        big(1),
        big(1),
      ]);
    });

    describe.each<[string, Setup]>([
      ['without compression', {}],
      ['with compression', { prepare }],
    ])('the X-Degraded of a provider below it, %s,', (_, compressing) => {
      const cacheable = Header('Cache-Control', 'max-age=60');
      const degradation = ({ headers }: any) => [headers['x-degraded'], headers['cache-control']];

      it.each<[string, (run: number, res: any) => unknown, Setup]>([
        ['on a returned value', big, {}],
        ['on a reply that the handler sent', (run, res) => res.send(big(run)), { res: 'own' }],
        ['after the head was written', writeHead, { res: 'own' }],
      ])('%s', async (_, body, setup) => {
        const { send, state } = await route(
          (run, res) => new Prices().quote().then(() => body(run, res)),
          { ...compressing, ...setup, decorators: [cacheable] },
        );
        const replies = [await send(gzip), await send(), await send(gzip)];
        expect(replies.map(degradation)).toEqual(replies.map(() => ['prices%2C net', 'no-store']));
        expect(replies[2]!.headers['content-encoding']).toBe(compressing.prepare && 'gzip');
        expect(state.runs).toBe(1);
      });

      it("on a late success, without that of the route's own fallback", async () => {
        const gate = deferred();
        const { send, settled } = await route(
          (run) => new Prices().quote().then(() => gate.promise.then(() => big(run))),
          { ...compressing, decorators: [cacheable, Timeout('300ms'), Fallback({ value: '…' })] },
        );
        expect(degradation(await send())).toEqual(['prices%2C net, fallback', 'no-store']);
        gate.resolve();
        const replay = await settled();
        expect([replay.status, replay.text]).toEqual([201, big(1)]);
        expect(degradation(replay)).toEqual(['prices%2C net', 'no-store']);
      });

      it('beside that of a guard, which runs again', async () => {
        const guard = UseGuards({ canActivate: () => new Prices().mayBuy() });
        const { replayed } = await route(() => new Prices().quote(), {
          ...compressing,
          decorators: [guard],
        });
        expect(degradation((await replayed()).second)).toEqual([
          'limits, prices%2C net',
          'no-store',
        ]);
      });
    });

    it('the answer that a client hung up on', async () => {
      const gate = deferred();
      let raw: any;
      const { send, settled, state } = await route(
        async (run, res) => {
          raw = res.raw ?? res;
          await gate.promise;
          return { run, aborted: currentCall().signal.aborted };
        },
        { res: 'passthrough' },
      );
      const client = new AbortController();
      track(send(KEY, {}, '/orders', client.signal));
      await until(() => state.runs);
      client.abort();
      await until(() => raw.destroyed);
      gate.resolve();
      expect(await settled()).toMatchObject({ status: 201, text: '{"run":1,"aborted":false}' });
    });

    it('only for a caller that the guards let in', async () => {
      let allowed = true;
      const { send } = await route((run) => ({ run }), {
        decorators: [UseGuards({ canActivate: () => allowed })],
      });
      await send();
      allowed = false;
      expect((await send()).status).toBe(403);
    });

    it('behind middleware that loses the async context', async () => {
      @Module({})
      class Sessions {
        configure(consumer: any) {
          consumer
            .apply((_req: unknown, _res: unknown, next: () => void) => detach(next))
            .forRoutes('orders');
        }
      }
      await (await route((run) => ({ run }), { imports: [Sessions] })).replayed();
    });

    it('the success of a handler that an interceptor called again', async () => {
      const { send, state } = await route(
        (run) => (run === 1 ? Promise.reject(new ServiceUnavailableException()) : { run }),
        { decorators: [intercept(retry(1))] },
      );
      expect([(await send()).text, (await send()).text, state.runs]).toEqual([
        '{"run":2}',
        '{"run":2}',
        2,
      ]);
    });
  });

  describe('keys', () => {
    it('runs each request that has none, and stores nothing', async () => {
      const { send, store } = await route((run) => ({ run }));
      const claim = jest.spyOn(store, 'claim');
      expect([(await send({})).text, (await send({})).text]).toEqual(['{"run":1}', '{"run":2}']);
      expect(claim).not.toHaveBeenCalled();
    });

    it('refuses a missing or invalid one, and takes a quoted one for the bare one', async () => {
      const { send, state } = await route((run) => ({ run }), { options: { required: true } });
      expect(codeOf(await send({}))).toEqual([400, 'IDEMPOTENCY_KEY_REQUIRED']);
      for (const key of ['', '""', '"open', 'é', 'k'.repeat(256)]) {
        expect(codeOf(await send({ 'idempotency-key': key }))).toEqual([
          400,
          'IDEMPOTENCY_KEY_INVALID',
        ]);
      }
      await send({ 'idempotency-key': 'a"b' });
      await send({ 'idempotency-key': '"a\\"b"' });
      expect(state.runs).toBe(1);
    });

    it('refuses another body or URL, whatever the order of properties', async () => {
      const { send, state } = await route((run) => ({ run }));
      await send(KEY, { a: 1, b: 2 });
      expect((await send(KEY, { b: 2, a: 1 })).status).toBe(201);
      expect(codeOf(await send(KEY, { a: 1, b: 3 }))).toEqual([422, 'IDEMPOTENCY_KEY_REUSED']);
      expect((await send(KEY, { a: 1, b: 2 }, '/orders?x=1')).status).toBe(422);
      expect(state.runs).toBe(1);
    });

    const signIn = (field: string) =>
      UseGuards({
        canActivate(context) {
          const request = context.switchToHttp().getRequest();
          request.user = { [field]: request.headers['x-user'] };
          return true;
        },
      });
    it.each<[string, Setup]>([
      ['user.id', { decorators: [signIn('id')] }],
      ['user.sub', { decorators: [signIn('sub')] }],
      ['user.userId', { decorators: [signIn('userId')] }],
      ['scope', { options: { scope: (request) => request.headers['x-user'] } }],
    ])('keeps users apart by %s, and routes too', async (_, setup) => {
      const { send } = await route((run) => ({ run }), setup);
      const as = async (user: string, path?: string) =>
        (await send({ ...KEY, 'x-user': user }, {}, path)).text;
      expect([await as('a'), await as('b'), await as('a'), await as('a', '/refunds')]).toEqual([
        '{"run":1}',
        '{"run":2}',
        '{"run":1}',
        '{"refund":3}',
      ]);
    });

    it.each(['authorization', 'x-api-key', 'cookie', 'x-user'])(
      'without a scope, refuses another %s even with the fingerprint off',
      async (name) => {
        const setup = { options: { fingerprint: false as const }, decorators: [signIn('email')] };
        const { send, state } = await route((run) => ({ run }), setup);
        await send({ ...KEY, [name]: 'a' });
        expect((await send({ ...KEY, [name]: 'b' })).status).toBe(422);
        expect((await send({ ...KEY, [name]: 'a' }, { other: 1 })).status).toBe(201);
        expect([state.runs, logged(/Set `scope/).length]).toEqual([1, 1]);
      },
    );

    it('turns a concurrent duplicate away', async () => {
      const gate = deferred();
      const { send, state } = await route(() => gate.promise);
      const first = send();
      await until(() => state.runs);
      const duplicate = await send();
      expect([...codeOf(duplicate), duplicate.headers['retry-after']]).toEqual([
        409,
        'IDEMPOTENCY_KEY_IN_USE',
        '1',
      ]);
      gate.resolve();
      await first;
    });

    it('lets duplicates wait for the response', async () => {
      const { send } = await route((run) => delay(50).then(() => ({ run })), {
        options: { wait: '20s' },
      });
      const replies = await Promise.all([send(), send(), send()]);
      expect(replies.map((it) => it.text)).toEqual(Array(3).fill('{"run":1}'));
    });
  });

  describe('saving', () => {
    it('holds the response until it is saved', async () => {
      const { send, store } = await route((run) => ({ run }), { options: { storeTimeout: '20s' } });
      const gate = deferred<boolean>();
      const complete = jest.spyOn(store, 'complete').mockReturnValue(gate.promise);
      const first = track(send());
      await until(() => complete.mock.calls.length);
      await send();
      expect(first.state).toBe('pending');
      gate.resolve(true);
      await until(() => first.state === 'resolved');
    });

    it('answers although the save fails, and saves later', async () => {
      const { send, settled, store } = await route((run) => ({ run }));
      jest.spyOn(store, 'complete').mockRejectedValueOnce(new Error('down'));
      expect([(await send()).text, (await settled()).text]).toEqual(['{"run":1}', '{"run":1}']);
    });

    it.each<[string, (run: number, res: any) => unknown, Setup]>([
      ['a stream', () => new StreamableFile(Readable.from(['abc', 'def'])), {}],
      ['a large body', () => 'abcdef', { options: { maxResultBytes: 5 } }],
      [
        'raw writes',
        (_, res) => {
          res.hijack?.();
          (res.raw ?? res).write('abc');
          (res.raw ?? res).end('def');
        },
        { res: 'own' },
      ],
    ])('delivers %s once, and never runs again', async (_, body, setup) => {
      const { send, settled, state } = await route(body, setup);
      expect((await send()).text).toBe('abcdef');
      expect(codeOf(await settled())).toEqual([500, 'IDEMPOTENCY_RECORD_UNREADABLE']);
      expect([state.runs, logged(/^warn.*cannot be replayed/).length]).toEqual([1, 1]);
    });

    it('does not run again a handler that never responded', async () => {
      const { send, settled, state } = await route(() => undefined, {
        res: 'own',
        options: { lease: '900ms' },
      });
      track(send());
      await until(() => state.runs);
      expect(codeOf(await settled())).toEqual([500, 'IDEMPOTENCY_RECORD_UNREADABLE']);
      expect(state.runs).toBe(1);
    });

    it.each<[string, (res: any) => unknown, Setup]>([
      ['throws', () => Promise.reject(new ServiceUnavailableException()), {}],
      ['sends', (res) => res.status(503).send({}), { res: 'own' }],
      ['sets', (res) => void res.status(503), { res: 'passthrough' }],
    ])('does not store a 503 that the handler %s', async (_, fail, setup) => {
      const succeed = (res: any) => (setup.res === 'own' ? res.send('ok') : 'ok');
      const { send, settled, state } = await route(
        (run, res) => (run === 1 ? fail(res) : succeed(res)),
        setup,
      );
      expect([(await send()).status, (await settled()).text, state.runs]).toEqual([503, 'ok', 2]);
    });

    it('stores the outage that storeIf chooses', async () => {
      const { replayed } = await route(() => Promise.reject(new HttpException('no', 503)), {
        options: { storeIf: () => true },
      });
      expect((await replayed()).second.status).toBe(503);
    });

    it("never stores the route's own fallback", async () => {
      const { send } = await route(
        (run) => (run === 1 ? Promise.reject(connectionLost()) : { run }),
        {
          decorators: [Fallback({ value: 'pending' })],
        },
      );
      expect((await send()).text).toBe('pending');
      const second = await send();
      expect([second.text, second.headers['x-degraded']]).toEqual(['{"run":2}', undefined]);
    });

    it('stores a final error, and not the fallback that replaced it', async () => {
      let calls = 0;
      const { send, state } = await route(() => Promise.reject(new NotFoundException()), {
        decorators: [Fallback({ value: 'pending' }, { handleIf: () => ++calls === 1 })],
      });
      expect([(await send()).text, (await send()).status, state.runs]).toEqual(['pending', 404, 1]);
    });
  });

  describe('where the work succeeded and made no response', () => {
    const stored = { status: 201, text: '{"id":7}', headers: { 'idempotent-replayed': 'true' } };

    it.each([
      [504, []],
      [201, [Fallback({ value: { pending: true } })]],
    ])('serializes a late success, after a %i', async (status, fallback) => {
      const gate = deferred<Account>();
      const { send, settled, state } = await route(() => gate.promise, {
        decorators: [serialized, Timeout('200ms'), ...fallback],
      });
      expect([(await send()).status, (await send()).status]).toEqual([status, 409]);
      gate.resolve(new Account());
      expect(await settled()).toMatchObject(stored);
      expect(state.runs).toBe(1);
    });

    it.each<['own' | 'passthrough', number, (res: any) => unknown]>([
      ['passthrough', 201, (res) => void res.header('location', '/accounts/7')],
      ['own', 500, (res) => void res.status(201).send({ id: 7 })],
    ])('does not rerun a late handler that uses its %s response', async (res, status, respond) => {
      const gate = deferred();
      const { send, settled, state } = await route(
        (_, it) => gate.promise.then(() => respond(it)),
        {
          res,
          decorators: [Timeout('200ms')],
        },
      );
      expect((await send()).status).toBe(504);
      gate.resolve();
      expect([(await settled()).status, state.runs]).toEqual([status, 1]);
    });

    it('serializes a result that an interceptor gave up waiting for', async () => {
      const gate = deferred<Account>();
      const impatience = deferred();
      const giveUp = from(impatience.promise).pipe(
        mergeMap(() =>
          state.runs && !over ? Promise.reject(new RequestTimeoutException()) : never(),
        ),
      );
      let over = false;
      const { send, settled, state } = await route(
        () => {
          impatience.resolve();
          return gate.promise;
        },
        { decorators: [serialized, intercept((source: any) => race(source, giveUp))] },
      );
      expect((await send()).status).toBe(408);
      over = true;
      gate.resolve(new Account());
      expect(await settled()).toMatchObject(stored);
      expect(state.runs).toBe(1);
    });

    it('serializes a result after an interceptor failed on it', async () => {
      let calls = 0;
      const flaky = intercept(
        mergeMap(async (it) => (++calls === 1 ? Promise.reject(new Error('audit is down')) : it)),
      );
      const { send, state } = await route(() => new Account(), { decorators: [serialized, flaky] });
      expect((await send()).status).toBe(500);
      expect(await send()).toMatchObject(stored);
      expect(state.runs).toBe(1);
    });

    it('serializes a committed result in another process, after a crash', async () => {
      const store = new LedgerStore();
      const setup: Setup = {
        store,
        res: 'passthrough',
        options: { transactional: true, types: [Account] },
        decorators: [serialized, Retry(2)],
      };
      const create = (_: number, res: any) => {
        store.write('account');
        res.header('location', '/accounts/7');
        return new Account();
      };
      const [dead, live] = [await route(create, setup), await route(create, setup)];
      store.commits.push((commit) => commit().then(never));
      track(dead.send());
      await until(() => store.effects.length);
      const reply = await live.send();
      expect(reply).toMatchObject(stored);
      expect([reply.headers.location, store.effects]).toEqual(['/accounts/7', ['account']]);
    });
  });

  it('replays the bytes of a transactional route', async () => {
    let stamp = 0;
    const decorators = [intercept(map(() => ({ at: ++stamp })))];
    await (await route(() => 1, { options: { transactional: true }, decorators })).replayed();
  });

  it('refuses at boot a transactional route that answers before its commit', async () => {
    await expect(route(() => 1, { options: { transactional: true }, res: 'own' })).rejects.toThrow(
      /Orders.create.*cannot go with @Res\(\)/,
    );
  });
});
