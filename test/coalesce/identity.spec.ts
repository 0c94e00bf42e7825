import { expect, it } from '@jest/globals';
import { Controller, Get, Inject, Injectable, Scope } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { Args, GraphQLModule, Info, Parent, Query, ResolveField, Resolver } from '@nestjs/graphql';
import { Coalesce } from 'nestjs-ballast';
import { serve } from '../support/app.js';
import { deferred, until } from '../support/async.js';

// Last, as it requires an ES module that Jest is still linking until then.
const { ApolloDriver } = await import('@nestjs/apollo');

it('a provider that is given its request shares no run between users', async () => {
  const gate = deferred();
  let arrived = 0;
  @Injectable({ scope: Scope.REQUEST })
  class Profiles {
    constructor(@Inject(REQUEST) private readonly request) {}

    @Coalesce({ key: () => 'me' })
    async me() {
      await gate.promise;
      return this.request.headers.authorization;
    }
  }
  @Controller()
  class Routes {
    constructor(private readonly profiles: Profiles) {}

    @Get()
    me() {
      arrived++;
      return this.profiles.me();
    }
  }
  const { get, events } = await serve('express', { controllers: [Routes], providers: [Profiles] });
  const users = ['ann', 'bob', 'ann'];
  const answers = users.map(async (authorization) =>
    (await get('/', { headers: { authorization } })).text(),
  );
  await until(() => arrived === 3);
  gate.resolve();
  expect([await Promise.all(answers), events.length]).toEqual([users, 1]);
});

it("a GraphQL field goes by its parent's content, and by its selection if it can read that", async () => {
  @Resolver('Product')
  class Products {
    @Query('product')
    product(@Args('currency') currency: string) {
      return { id: 1, currency };
    }

    @ResolveField('price')
    @Coalesce()
    async price(@Parent() { currency }) {
      return `9 ${currency}`;
    }

    @Query('user')
    @Coalesce()
    async user(@Info() info) {
      const column = info.fieldNodes[0].selectionSet.selections[0].name.value;
      return { [column]: column };
    }
  }
  const typeDefs = `type Product { price: String } type User { name: String, email: String }
    type Query { product(currency: String): Product, user: User }`;
  const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs })];
  const { post, events } = await serve('express', { imports, providers: [Products] });
  const query = `{ a: product(currency: "EUR") { price } b: product(currency: "JPY") { price }
    c: product(currency: "EUR") { price } d: user { name } e: user { email } }`;
  const { data } = (await (await post('/graphql', { query })).json()) as any;
  expect(Object.values(data).flatMap((it) => Object.values(it!))).toEqual([
    '9 EUR',
    '9 JPY',
    '9 EUR',
    'name',
    'email',
  ]);
  expect(events.map(({ type }) => type)).toEqual(['coalesced']);
});
