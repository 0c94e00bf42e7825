import { expect, it } from '@jest/globals';
import {
  Body,
  Controller,
  createParamDecorator,
  Get,
  Headers,
  Injectable,
  Post,
  Req,
  UseGuards,
} from '@nestjs/common';
import { Fallback, Idempotent } from 'nestjs-ballast';
import { serve } from '../support/app.js';
import { jwt, send, type Sent, signIn } from './support.js';

/** Moves what a test sent as its user to where other middleware would leave it. */
const middleware = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const { onRequest, hides, ...user } = request.user ?? {};
    if (!request.user) return true;
    const toJSON = () => ({ id: user.id });
    Object.assign(request, onRequest, {
      user: hides ? Object.assign(Object.create({ toJSON }), user) : user,
    });
    return true;
  },
};
const Zip = createParamDecorator((_data, context) => ({
  deliveryZip: context.switchToHttp().getRequest().headers['x-zip'],
}));

/** Whether the second caller gets the first one's replay, and its stale result. */
async function shares(path: string, first: Sent, second: Sent, options = {}) {
  let runs = 0;
  let isDown = false;
  const run = async () => {
    if (isDown) throw new Error('down');
    return `run ${++runs}`;
  };

  @Injectable()
  class Prices {
    @Fallback({ stale: '1h', key: () => 'tea' })
    price() {
      return run();
    }

    @Idempotent({ key: () => 'order-1' })
    charge() {
      return run();
    }
  }

  @Controller()
  @UseGuards(signIn, middleware)
  class Routes {
    constructor(private readonly prices: Prices) {}

    @Get('whole')
    @Fallback({ stale: '1h' })
    read(@Req() _request) {
      return run();
    }

    @Post('whole')
    @Idempotent()
    write(@Req() _request) {
      return run();
    }

    @Get('named')
    @Fallback({ stale: '1h' })
    readNamed(@Headers('x-shop-token') _token, @Headers('x-user-id') _user, @Zip() _zip) {
      return run();
    }

    @Post('named')
    @Idempotent({ key: (body) => body.coupon })
    writeNamed(
      @Body() _body,
      @Headers('x-shop-token') _token,
      @Headers('x-user-id') _user,
      @Zip() _zip,
    ) {
      return run();
    }

    @Get('provider')
    price() {
      return this.prices.price();
    }

    @Post('provider')
    charge() {
      return this.prices.charge();
    }
  }

  const { url } = await serve('express', { controllers: [Routes], providers: [Prices] }, options);
  const ask = async (sent: Sent, body?: object) =>
    (await send(url, { ...sent, path, body, headers: { 'idempotency-key': 'k', ...sent.headers } }))
      .text;
  const body = { coupon: 'WELCOME' };
  expect([await ask(first, body), await ask(first)]).toEqual(['run 1', 'run 2']);
  isDown = true;
  return [(await ask(second, body)) === 'run 1', (await ask(second)) === 'run 2'];
}

type Case = [name: string, path: string, caller: (value: string) => Sent, options?: object];
const header = (path: string, name: string, user?: object): Case => [
  name,
  path,
  (value) => ({ user, headers: { [name]: value } }),
];

it.each<Case>(
  [
    header('/whole', 'x-forwarded-user'),
    header('/whole', 'x-amzn-oidc-identity'),
    header('/whole', 'cf-access-authenticated-user-email'),
    header('/whole', 'x-forwarded-client-cert'),
    header('/whole', 'x-delivery-address'),
    header('/named', 'x-shop-token', { id: 1 }),
    header('/named', 'x-user-id'),
    header('/named', 'x-zip'),
    header('/provider', 'host', { id: 1 }),
    [
      'their session',
      '/whole',
      (tenantId) => ({ user: { id: 1, onRequest: { session: { tenantId } } } }),
    ],
    ['request.account', '/whole', (account) => ({ user: { id: 1, onRequest: { account } } })],
    [
      'a field that toJSON hides',
      '/whole',
      (tenantId) => ({ user: { id: 1, tenantId, hides: true } }),
    ],
    [
      'their name, in one tenant and behind one token',
      '/whole',
      (username) => ({
        user: { username, tenantId: 't' },
        headers: { authorization: 'Bearer gateway' },
      }),
      { tenant: (request) => request.user.tenantId, idempotency: { previous: [] } },
    ],
    [
      'a claim that is only in their token',
      '/provider',
      (tenantId) => ({ user: { userId: 1 }, headers: { authorization: jwt({ tenantId }) } }),
    ],
    [
      'their tenant, where one has a further claim',
      '/provider',
      (tenantId) => ({ user: { tenantId, companyName: tenantId === 'acme' ? 'Acme' : null } }),
    ],
  ].map(([name, path, caller, options = {}]) => [name, path, caller, options] as Case),
)('callers who differ in %s share nothing at %s', async (_name, path, caller, options) => {
  expect(await shares(path, caller('acme'), caller('globex'), options)).toEqual([false, false]);
});

it.each<Case>([
  ...['x-dynatrace', 'sw8', 'x-queue-start', 'x-timer'].map((name) => header('/whole', name)),
  [
    'their role in one organisation',
    '/provider',
    (org_role) => ({ user: { org_id: 1, org_role } }),
  ],
])('callers who differ in %s are one at %s', async (_name, path, caller) => {
  expect(await shares(path, caller('a'), caller('b'))).toEqual([true, true]);
});
