import { expect, it, jest } from '@jest/globals';
import { Controller, createParamDecorator, Get, Headers, Post, UseGuards } from '@nestjs/common';
import { Args, GraphQLModule, Mutation, Query, Resolver } from '@nestjs/graphql';
import fc from 'fast-check';
import { Fallback, Idempotent } from 'nestjs-ballast';
import { serve } from '../support/app.js';
import { jwt, send, signIn } from './support.js';

// Jest cannot load these while another module is still being linked.
const { ApolloDriver } = await import('@nestjs/apollo');
// Mercurius needs this only for GraphiQL, and before Node 24.9 Jest cannot require() it.
jest.mock('@fastify/static', () => ({}));
const { MercuriusDriver } = await import('@nestjs/mercurius');

const Branch = createParamDecorator((_data, context) => {
  const args = context.getArgs();
  return (context.getType() === 'http' ? args[0] : args[2].req).headers['x-branch'];
});
const TraceId = createParamDecorator((_data, context) => {
  const args = context.getArgs();
  return (context.getType() === 'http' ? args[0] : args[2].req).headers['x-request-id'];
});

const state = { runs: 0, isDown: false };
function answer() {
  if (state.isDown) throw new Error('down');
  return `answer ${++state.runs}`;
}

@Controller()
@UseGuards(signIn)
class Routes {
  @Get()
  @Fallback({ stale: '1h', key: () => 'one' })
  read(@Branch() _branch, @TraceId() _trace, @Headers('X-Currency') _currency) {
    return answer();
  }

  @Post()
  @Idempotent()
  write(@Branch() _branch, @TraceId() _trace, @Headers('X-Currency') _currency) {
    return answer();
  }
}

@Resolver()
@UseGuards(signIn)
class Fields {
  @Query('read')
  @Fallback({ stale: '1h', key: () => 'one' })
  read(@Args('item') _item, @Branch() _branch, @TraceId() _trace) {
    return answer();
  }

  @Mutation('write')
  @Idempotent()
  write(@Args('item') _item, @Branch() _branch, @TraceId() _trace) {
    return answer();
  }
}

const word = fc.stringMatching(/^[a-z]{1,6}$/);
const RESPECTS = [
  'id',
  'tenantId',
  'claim',
  'nested',
  'host',
  'tenantHeader',
  'branch',
  'item',
  'token',
  'currency',
] as const;
type Caller = Partial<Record<(typeof RESPECTS)[number], string>>;

const callers = fc.record(Object.fromEntries(RESPECTS.map((it) => [it, word])), {
  requiredKeys: [],
});

/** The request of a caller. Each `delivery` has a new token, trace id and balancer cookie. */
function requestOf(caller: Caller, delivery: number, key: string) {
  const { id, tenantId, claim, nested, host, tenantHeader, branch, token, currency } = caller;
  const renewed =
    id === undefined ? {} : { iat: delivery, exp: delivery + 60, jti: `j${delivery}` };
  const user = { sub: id, tenantId, edition: claim, home: nested && { id: nested }, ...renewed };
  const headers = {
    'idempotency-key': key,
    'x-request-id': `r${delivery}`,
    traceparent: `t${delivery}`,
    cookie: `AWSALB=${delivery}`,
    authorization: jwt({ org: token, ...renewed }),
    host: host && `${host}.shop.test`,
    'x-tenant-id': tenantHeader,
    'x-branch': branch,
    'x-currency': currency,
  };
  return { user, headers: JSON.parse(JSON.stringify(headers)) };
}

const graphql = (driver) =>
  GraphQLModule.forRoot({
    driver,
    typeDefs:
      'type Query { read(item: String): String } type Mutation { write(item: String): String }',
  });

it.each([
  ['express', undefined],
  ['fastify', undefined],
  ['express', ApolloDriver],
  ['fastify', MercuriusDriver],
] as const)(
  'callers who differ in one respect never share an answer (%s, %p)',
  async (platform, driver) => {
    const metadata = driver
      ? { imports: [graphql(driver)], providers: [Fields] }
      : { controllers: [Routes] };
    const { url } = await serve(platform, metadata);
    let [scene, deliveries] = [0, 0];
    const ask = async (caller: Caller, operation: 'read' | 'write') => {
      const request = requestOf(caller, ++deliveries, `key ${scene}`);
      const item = `${scene}${caller.item ?? ''}`;
      const query = `${operation === 'read' ? 'query' : 'mutation'} { ${operation}(item: "${item}") }`;
      const sent = driver
        ? { path: '/graphql', body: { query } }
        : { path: `/?item=${item}`, body: operation === 'write' ? {} : undefined };
      return /answer \d+/.exec((await send(url, { ...request, ...sent })).text)?.[0];
    };

    const respects = fc.constantFrom(...RESPECTS.filter((it) => !driver || it !== 'currency'));
    const property = fc.asyncProperty(
      callers,
      respects,
      fc.option(word, { nil: undefined }),
      async (first, respect, value) => {
        fc.pre(first[respect] !== value);
        const second = { ...first, [respect]: value };
        scene++;
        state.isDown = false;
        const [read, written] = [await ask(first, 'read'), await ask(first, 'write')];
        expect([read, written]).not.toContain(undefined);
        expect(await ask(second, 'write')).not.toBe(written);
        state.isDown = true;
        expect(await ask(second, 'read')).toBeUndefined();
        expect([await ask(first, 'read'), await ask(first, 'write')]).toEqual([read, written]);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 80 });
  },
  120_000,
);
