import { AsyncResource } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import {
  BadRequestException,
  Body,
  Controller,
  Get,
  Headers,
  Injectable,
  Module,
  Post,
  Req,
  Res,
  UseGuards,
} from '@nestjs/common';
import { currentCall, Fallback, Idempotent, MemoryIdempotencyStore } from 'nestjs-ballast';
import { platforms, serve } from '../support/app.js';
import { deferred, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { send, type Sent, signIn } from './support.js';

const KEY = { 'idempotency-key': 'k' };
const acme = { sub: 'u1', tenantId: 'acme' };
const globex = { sub: 'u1', tenantId: 'globex' };
const tenant = (request) => request.user?.tenantId;

describe.each(platforms)('on %s', (platform) => {
  async function shop(options = {}, imports: any[] = []) {
    const state = { runs: 0, isDown: false, gate: Promise.resolve() };
    const run = () => {
      if (state.isDown) throw new Error('down');
      return `run ${++state.runs}`;
    };

    @Injectable()
    class Prices {
      @Fallback({ stale: '1h', key: () => 'tea' })
      async price() {
        return run();
      }

      @Idempotent({ key: () => 'order-1' })
      async charge() {
        return run();
      }
    }
    class Checkout {
      @Idempotent({ key: (id) => id })
      async pay(_id: string) {
        return run();
      }
    }

    @Controller()
    @UseGuards(signIn)
    class Routes {
      constructor(private readonly prices: Prices) {}

      @Get('provider/price')
      price() {
        return this.prices.price();
      }

      @Get('provider/charge')
      charge() {
        return this.prices.charge();
      }

      @Get('new')
      pay() {
        return new Checkout().pay('a');
      }

      @Get('tenant')
      tenant() {
        return String(currentCall().tenant);
      }

      @Get('slow')
      slow() {
        return state.gate;
      }

      @Get('own')
      @Fallback({ stale: '1h' })
      own(@Req() _request) {
        return run();
      }

      @Get('public')
      @Fallback({ stale: '1h', public: true })
      public() {
        return run();
      }

      @Post('orders')
      @Idempotent({ name: 'orders' })
      order() {
        return run();
      }

      @Post('hook')
      @Idempotent({ key: (event) => event.id })
      hook(@Body() _event, @Headers('x-sig') signature: string) {
        if (signature === 'bad') throw new BadRequestException();
        return run();
      }

      @Post('hook/res')
      @Idempotent({ key: (event) => event.id })
      hookWithRes(@Body() _event, @Headers('x-sig') signature: string, @Res() response) {
        response.status(signature === 'bad' ? 400 : 201).send(signature === 'bad' ? 'no' : run());
      }

      @Post('hook/id')
      @Idempotent({ key: (event) => event.id, fingerprint: false })
      hookById(@Body() _event) {
        return run();
      }
    }
    const app = await serve(
      platform,
      { imports, controllers: [Routes], providers: [Prices] },
      options,
    );
    /** The answer, or the status of a failure. */
    const ask = async (path: string, sent: Sent = {}) => {
      const { status, text } = await send(app.url, { path, ...sent });
      return status < 300 ? text : status;
    };
    const order = (user: unknown, headers = {}) =>
      ask('/orders', { user, body: {}, headers: { ...KEY, ...headers } });
    return { ...app, state, ask, order };
  }

  describe('with no tenant resolver', () => {
    it("refuses another tenant's key", async () => {
      const { order, ask } = await shop();
      expect([await order(acme), await order(globex), await order(acme)]).toEqual([
        'run 1',
        422,
        'run 1',
      ]);
      const charge = (user) => ask('/provider/charge', { user });
      expect([await charge(acme), await charge(globex), await charge(undefined)]).toEqual([
        'run 2',
        422,
        'run 2',
      ]);
      expect(logged(/another tenant has used it.*forRoot\({ tenant/)).toHaveLength(1);
    });

    it('replays although the first call changed its user', async () => {
      const { order } = await shop();
      const user = {
        id: 1,
        balance: 10,
        isNew: true,
        updatedAt: 'monday',
        shop: { id: 3, plan: 'free' },
      };
      await order(user);
      const changed = {
        ...user,
        balance: 0,
        isNew: false,
        updatedAt: 'tuesday',
        shop: { id: 3, plan: 'paid' },
      };
      expect(await order(changed)).toBe('run 1');
    });
  });

  describe.each([
    ['no resolver', {}],
    ['a resolver', { tenant }],
  ])('with %s, a stale result', (_name, options) => {
    it.each(['/provider/price', '/public'])(
      'of %s serves every shopper of one tenant',
      async (path) => {
        const { ask, state } = await shop(options);
        await ask(path, { user: acme });
        state.isDown = true;
        const other = await ask(path, { user: { ...acme, sub: 'u2' } });
        expect([other, await ask(path, { user: globex })]).toEqual(['run 1', 500]);
      },
    );

    it('of a route that takes the request goes by its headers and cookies', async () => {
      const { ask, state } = await shop(options);
      const headers = { 'x-view': 'a', cookie: 'lang=de' };
      await ask('/own', { user: acme, headers });
      state.isDown = true;
      const answers: unknown[] = [];
      for (const change of [
        { 'x-view': 'b' },
        { cookie: 'lang=fr' },
        { 'user-agent': 'new', cookie: 'lang=de; _ga=1' },
      ]) {
        answers.push(await ask('/own', { user: acme, headers: { ...headers, ...change } }));
      }
      expect(answers).toEqual([500, 500, 'run 1']);
    });
  });

  it('with a resolver, gives each tenant its own run', async () => {
    const { order, ask } = await shop({ tenant });
    const charge = (user) => ask('/provider/charge', { user });
    for (let round = 0; round < 2; round++) {
      const answers = [
        await order(acme),
        await order(globex),
        await charge(acme),
        await charge(globex),
      ];
      expect(answers).toEqual(['run 1', 'run 2', 'run 3', 'run 4']);
    }
    expect([await ask('/tenant', { user: acme }), await ask('/tenant')]).toEqual([
      'acme',
      'undefined',
    ]);
  });

  it("reads the call's own request behind middleware that has another's context", async () => {
    let alices: (<T>(work: () => T) => T) | undefined;
    @Module({})
    class Pooled {
      configure(consumer) {
        const viaPool = (_request, _response, next) =>
          (alices ??= AsyncResource.bind((work) => work()))(next);
        consumer.apply(viaPool).forRoutes('*path');
      }
    }
    const { ask, state } = await shop({ tenant }, [Pooled]);
    const gate = deferred();
    state.gate = gate.promise;
    const pending = ask('/slow', { user: acme });
    await until(() => alices);
    for (const path of ['/own', '/provider/price']) await ask(path, { user: acme });
    state.isDown = true;
    const bobs: unknown[] = [];
    for (const path of ['/own', '/provider/price', '/tenant'])
      bobs.push(await ask(path, { user: globex }));
    expect(bobs).toEqual([500, 500, 'globex']);
    gate.resolve();
    await pending;
  });

  it("gives an instance made with `new` the application's store", async () => {
    const { ask } = await shop({ idempotency: { store: new MemoryIdempotencyStore() } });
    expect([await ask('/new'), await ask('/new')]).toEqual(['run 1', 'run 1']);
  });

  it('takes a key that was sent twice, or with parameters, for that key', async () => {
    const { order } = await shop();
    for (const key of ['k', ['k', 'k'], '"k";v=1', ['"k"', '"k"']]) {
      expect(await order(acme, { 'idempotency-key': key })).toBe('run 1');
    }
    expect(await order(acme, { 'idempotency-key': ['k', 'other'] })).toBe('run 2');
  });

  describe('a webhook', () => {
    it.each(['/hook', '/hook/res'])(
      'on %s gets past a bad signature, and runs once',
      async (path) => {
        const { ask } = await shop();
        const deliver = (signature: string, attempt: number, amount = 5) =>
          ask(path, { body: { id: 'e1', amount, attempt }, headers: { 'x-sig': signature } });
        const answers = [
          await deliver('bad', 1),
          await deliver('a', 2),
          await deliver('b', 3),
          await deliver('c', 4, 6),
        ];
        expect(answers).toEqual([400, 'run 1', 'run 1', 422]);
      },
    );

    it('goes by its id alone when told to', async () => {
      const { ask } = await shop();
      const deliver = (authorization: string, n: number) =>
        ask('/hook/id', { body: { id: 'e1', meta: { n } }, headers: { authorization } });
      expect([await deliver('old', 1), await deliver('new', 2)]).toEqual(['run 1', 'run 1']);
    });
  });
});
