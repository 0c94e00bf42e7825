import 'reflect-metadata';
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { GraphQLModule } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { assertAnswer, cases, post, tripRates } from './cases.js';
import { withShop } from './start.js';

const limit = { timeout: 60_000 };

for (const { name, run } of cases) void it(name, limit, run);

// Not among the shared cases: stock Jest cannot load Mercurius, which needs an ES module.
void it('a GraphQL client gets the code of our error', limit, () => {
  const imports = [GraphQLModule.forRoot({ driver: MercuriusDriver, autoSchemaFile: true })];
  return withShop({ platform: 'Fastify', imports }, async (shop) => {
    const query = () => shop.request('/graphql', post({ query: '{ rate }' }));
    await assertAnswer(await query(), 200, /"rate":1/);
    tripRates(shop);
    assert.match(await (await query()).text(), /"extensions":{.*"code":"CIRCUIT_OPEN"/);
  });
});
