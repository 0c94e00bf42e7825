import { describe, expect, it, jest } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import {
  Catch,
  type ExecutionContext,
  Injectable,
  NotFoundException,
  Scope,
  UseFilters,
  UseGuards,
} from '@nestjs/common';
import {
  Args,
  Field,
  GqlExecutionContext,
  GraphQLModule,
  Mutation,
  ObjectType,
  Parent,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import { CircuitOpenError, Degrade, Idempotent, Retry, Signal, Timeout } from 'nestjs-ballast';
import { defer, Observable, of } from 'rxjs';
import { WebSocket } from 'ws';
import { type Platform, platforms, serve } from '../support/app.js';
import { deferred, failure, never, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { Flaky, quickly, SecretService } from './dependency.js';

// Mercurius needs this only for GraphiQL, and before Node 24.9 Jest cannot require() it.
jest.mock('@fastify/static', () => ({}));
const { MercuriusDriver } = await import('@nestjs/mercurius');

@ObjectType()
class Product {
  @Field(() => String)
  id!: string;
}

@Injectable()
class DescribeField {
  degrade(_error: unknown, context: ExecutionContext) {
    const field = GqlExecutionContext.create(context);
    return [
      context.getType(),
      `${context.getClass().name}.${context.getHandler().name}`,
      field.getRoot().id,
      field.getArgs().currency,
      field.getInfo().fieldName,
      field.getContext().req.headers['x-user'],
    ].join(' ');
  }
}

class SignIn {
  canActivate(context: ExecutionContext) {
    const { req } = GqlExecutionContext.create(context).getContext();
    if (req?.headers?.['x-user']) req.user = { id: req.headers['x-user'] };
    return true;
  }
}

@Catch(CircuitOpenError)
class OpenFilter {
  catch(error: CircuitOpenError) {
    return `filtered ${error.policy}`;
  }
}

const text = [() => String, { nullable: true }] as const;

@Resolver(() => Product)
class SecretResolver {
  readonly flaky = new Flaky();
  readonly signals: AbortSignal[] = [];
  paid = 0;
  gate: Promise<void> | undefined;

  constructor(private readonly secret: SecretService) {}

  @Retry(quickly)
  @Query(...text)
  above() {
    return this.flaky.run('above');
  }

  @Query(...text)
  @Retry(quickly)
  below() {
    return this.flaky.run('below');
  }

  @Retry(quickly)
  @Query(...text)
  declared(): Observable<string> {
    return defer(() => of(this.flaky.run('declared')));
  }

  @Retry(quickly)
  @Query(...text)
  undeclared() {
    return defer(() => of(this.flaky.run('undeclared')));
  }

  @Query(...text)
  open() {
    return this.secret.guarded();
  }

  @Query(() => [String], { nullable: 'items' })
  list() {
    return ['one', this.secret.guarded()];
  }

  @UseFilters(OpenFilter)
  @Query(...text)
  filtered() {
    return this.secret.guarded();
  }

  @Timeout('10s')
  @Query(...text)
  missing() {
    throw new NotFoundException('no such thing');
  }

  @Query(...text)
  cached() {
    return this.secret.degraded();
  }

  @Timeout('1h')
  @Query(...text)
  wait(@Args('id') _id: string, @Signal() signal: AbortSignal) {
    this.signals.push(signal);
    return never();
  }

  @Timeout('10s')
  @Query(() => [Product])
  products() {
    return [{ id: 'a' }, { id: 'b' }];
  }

  @Degrade(DescribeField, { label: 'price' })
  @ResolveField(...text)
  price(@Parent() { id }: Product, @Args('currency') _currency: string) {
    if (id === 'b') throw new Error('down');
    return '10';
  }

  @ResolveField(...text)
  @Degrade(DescribeField, { label: 'stock' })
  stock() {
    throw new Error('down');
  }

  @ResolveField(...text)
  reviews(@Parent() _product: Product) {
    return this.secret.guarded();
  }

  @ResolveField(...text)
  rating() {
    return this.secret.guarded();
  }

  @Idempotent()
  @ResolveField(...text)
  reserve(@Parent() { id }: Product) {
    return `${id} ${++this.paid}`;
  }

  @Mutation(() => Product)
  product(@Args('id') id: string) {
    return { id };
  }

  @UseGuards(SignIn)
  @Idempotent()
  @Mutation(...text)
  async pay(@Args('amount') amount: string) {
    const receipt = `${amount} #${++this.paid}`;
    await this.gate;
    return receipt;
  }

  @Idempotent({ required: true, wait: 0 })
  @Mutation(...text)
  async strict() {
    this.paid++;
    await this.gate;
    return 'ran';
  }

  @Subscription(...text)
  async updates() {
    return this.secret.guarded();
  }
}

@Injectable({ scope: Scope.REQUEST })
class PerRequest {}

@Resolver()
class ScopedResolver {
  constructor(readonly perRequest: PerRequest) {}

  @Timeout(5)
  @Query(...text)
  scoped() {
    return never();
  }
}

const driverOf = (platform: Platform) =>
  platform === 'express'
    ? { driver: ApolloDriver, playground: false, subscriptions: { 'graphql-ws': true } }
    : { driver: MercuriusDriver, graphiql: false, subscription: { fullWsTransport: true } };

async function start(platform: Platform, options = {}) {
  const served = await serve(platform, {
    imports: [GraphQLModule.forRoot({ ...driverOf(platform), autoSchemaFile: true, ...options })],
    providers: [SecretResolver, SecretService, ScopedResolver, PerRequest],
  });
  served.resilience.circuitBreaker('secret-breaker').trip();
  const ask = async (query: string, headers: Record<string, string> = {}) => {
    const response = await served.post('/graphql', { query }, headers);
    const { data, errors } = (await response.json()) as any;
    const codes = errors?.map((error) => error.extensions?.code);
    return { response, data, errors, codes };
  };
  return { ...served, ask, resolver: served.app.get(SecretResolver) };
}

describe.each(platforms)('GraphQL on %s', (platform) => {
  it('finds and retries resolvers, whatever the order of decorators and the result', async () => {
    const { ask } = await start(platform);
    expect((await ask('{ above below declared undeclared }')).data).toEqual({
      above: 'above 2',
      below: 'below 2',
      declared: 'declared 2',
      undeclared: 'undeclared 2',
    });
  });

  it('puts codes in extensions for every kind of field, and names nothing internal', async () => {
    const { ask } = await start(platform);
    const { data, errors } = await ask('{ above open list scoped products { reviews rating } }');
    expect(data).toMatchObject({ above: 'above 2', open: null, list: ['one', null] });
    const byPath = errors.map(({ path, extensions }) => [path.join('.'), extensions.code]);
    expect(Object.fromEntries(byPath)).toEqual({
      open: 'CIRCUIT_OPEN',
      'list.1': 'CIRCUIT_OPEN',
      scoped: 'TIMEOUT',
      'products.0.reviews': 'CIRCUIT_OPEN',
      'products.1.reviews': 'CIRCUIT_OPEN',
      'products.0.rating': 'CIRCUIT_OPEN',
      'products.1.rating': 'CIRCUIT_OPEN',
    });
    expect(JSON.stringify(errors)).not.toMatch(/secret|Resolver/i);
  });

  it('leaves the user’s filters and errors alone', async () => {
    const { data, errors } = await (await start(platform)).ask('{ filtered missing }');
    expect(data.filtered).toBe('filtered secret-breaker');
    expect(errors).toMatchObject([{ message: 'no such thing' }]);
  });

  it.each([[[]], [['guards', 'interceptors', 'filters']]])(
    'degrades one field with its own context, given the enhancers %j',
    async (fieldResolverEnhancers) => {
      const { ask } = await start(platform, { fieldResolverEnhancers });
      const { data, response } = await ask('{ products { price(currency: "EUR") stock } }', {
        'x-user': 'u1',
      });
      expect(data.products).toEqual([
        { price: '10', stock: 'graphql SecretResolver.stock a  stock u1' },
        {
          price: 'graphql SecretResolver.price b EUR price u1',
          stock: 'graphql SecretResolver.stock b  stock u1',
        },
      ]);
      expect(response.headers.get('x-degraded')?.split(', ').sort()).toEqual(['price', 'stock']);
      expect(response.headers.get('cache-control')).toBe('no-store');
    },
  );

  it('marks only the response that a provider’s fallback went into', async () => {
    const { ask } = await start(platform);
    const answers = await Promise.all([ask('{ cached }'), ask('{ above }')]);
    expect(answers.map(({ response }) => response.headers.has('x-degraded'))).toEqual([
      true,
      false,
    ]);
  });

  it('cancels a GET query when its client leaves or its deadline passes', async () => {
    const { get, resolver } = await start(platform);
    const path = `/graphql?query=${encodeURIComponent('{ wait(id: "1") }')}`;
    const headers = { 'apollo-require-preflight': '1' };
    const client = new AbortController();
    const left = failure(get(path, { headers, signal: client.signal }));
    await until(() => resolver.signals.length === 1);
    client.abort();
    await left;
    await until(() => resolver.signals[0].aborted);

    const late = await get(path, { headers: { ...headers, 'x-request-timeout-ms': '20' } });
    expect(await late.json()).toMatchObject({ errors: [{ extensions: { code: 'TIMEOUT' } }] });
  });

  describe('mutations', () => {
    const key = { 'idempotency-key': 'k1' };
    const pay = 'mutation { pay(amount: "5") }';

    it('keys each field of a document by the header and its path', async () => {
      const { ask } = await start(platform);
      const twice = 'mutation { a: pay(amount: "5") b: pay(amount: "5") }';
      expect((await ask(twice, key)).data).toEqual({ a: '5 #1', b: '5 #2' });
      expect((await ask(twice, key)).data).toEqual({ a: '5 #1', b: '5 #2' });
      // Neither the rest of the document nor the quoting of the key matters.
      const alone = await ask('mutation B { b: pay(amount: "5") }', { 'idempotency-key': '"k1"' });
      expect(alone.data).toEqual({ b: '5 #2' });
      expect((await ask(pay)).data.pay).toBe('5 #3');
      expect((await ask(pay)).data.pay).toBe('5 #4');
    });

    it('refuses other arguments, another parent, and a bad or missing key', async () => {
      const { ask, resolver } = await start(platform);
      await ask(pay, key);
      const reused = ['IDEMPOTENCY_KEY_REUSED'];
      expect((await ask('mutation { pay(amount: "6") }', key)).codes).toEqual(reused);
      await ask('mutation { product(id: "a") { reserve } }', key);
      expect((await ask('mutation { product(id: "b") { reserve } }', key)).codes).toEqual(reused);
      expect((await ask(pay, { 'idempotency-key': 'k'.repeat(256) })).codes).toEqual([
        'IDEMPOTENCY_KEY_INVALID',
      ]);
      expect((await ask('mutation { strict }')).codes).toEqual(['IDEMPOTENCY_KEY_REQUIRED']);
      expect(resolver.paid).toBe(2);
    });

    it('keeps callers apart, by user or else by credentials', async () => {
      const { ask } = await start(platform);
      const as = async (headers: object) => {
        const { data, codes } = await ask(pay, { ...key, ...headers });
        return data.pay ?? codes[0];
      };
      expect(await as({ 'x-user': 'u1' })).toBe('5 #1');
      expect(await as({ 'x-user': 'u2' })).toBe('5 #2');
      expect(await as({ 'x-user': 'u1' })).toBe('5 #1');
      expect(await as({ authorization: 'one' })).toBe('5 #3');
      expect(await as({ authorization: 'two' })).toBe('IDEMPOTENCY_KEY_REUSED');
    });

    it('gives a concurrent duplicate the first result', async () => {
      const { ask, resolver } = await start(platform);
      const gate = deferred();
      resolver.gate = gate.promise;
      const both = [ask(pay, key), ask(pay, key)];
      await until(() => resolver.paid === 1);
      await ask('{ above }');
      gate.resolve();
      expect((await Promise.all(both)).map(({ data }) => data.pay)).toEqual(['5 #1', '5 #1']);
    });

    it('turns it away if it may not wait', async () => {
      const { ask, resolver } = await start(platform);
      const gate = deferred();
      resolver.gate = gate.promise;
      const first = ask('mutation { strict }', key);
      await until(() => resolver.paid === 1);
      const { errors } = await ask('mutation { strict }', key);
      gate.resolve();
      expect(errors[0].extensions).toMatchObject({
        code: 'IDEMPOTENCY_KEY_IN_USE',
        statusCode: 409,
        retryAfterMs: 1000,
      });
      expect((await first).data.strict).toBe('ran');
    });

    it('refuses @Retry at boot', async () => {
      @Resolver()
      class Unsafe {
        @Mutation(...text)
        @Retry()
        unsafe() {
          return '';
        }
      }
      const error = await failure(serve(platform, { providers: [Unsafe] }));
      expect(error.message).toMatch(/Unsafe\.unsafe.*GraphQL mutation/);
    });
  });

  it('serves a socket, whose opening request keys none of its operations', async () => {
    const { url } = await start(platform);
    const socket = new WebSocket(`${url.replace('http', 'ws')}/graphql`, 'graphql-transport-ws', {
      headers: { 'idempotency-key': 'k1' },
    });
    afterTest(() => socket.terminate());
    const received: any[] = [];
    socket.on('message', (message) => received.push(JSON.parse(String(message))));
    await new Promise((resolve) => socket.on('open', resolve));
    socket.send(JSON.stringify({ type: 'connection_init' }));
    await until(() => received.length > 0);
    const run = async (id: string, query: string) => {
      socket.send(JSON.stringify({ type: 'subscribe', id, payload: { query } }));
      await until(() => received.some((it) => it.id === id));
      return JSON.stringify(received.find((it) => it.id === id).payload);
    };

    expect(await run('1', 'mutation { pay(amount: "5") }')).toContain('5 #1');
    expect(await run('2', 'mutation { pay(amount: "5") }')).toContain('5 #2');
    const refusal = await run('3', 'subscription { updates }');
    expect(refusal).toContain('"code":"CIRCUIT_OPEN"');
    expect(refusal).not.toMatch(/secret/i);
  });
});

it('serves a schema-first resolver that a factory makes', async () => {
  @Resolver('Thing')
  class Things {
    @Query('thing')
    thing() {
      return {};
    }

    @Timeout(5)
    @ResolveField('name')
    name() {
      return never();
    }
  }
  const typeDefs = 'type Query { thing: Thing } type Thing { name: String }';
  const { post } = await serve('express', {
    imports: [GraphQLModule.forRoot({ ...driverOf('express'), typeDefs })],
    providers: [{ provide: Things, useFactory: async () => new Things() }],
  });
  expect(await (await post('/graphql', { query: '{ thing { name } }' })).json()).toMatchObject({
    errors: [{ path: ['thing', 'name'], extensions: { code: 'TIMEOUT' } }],
  });
});
