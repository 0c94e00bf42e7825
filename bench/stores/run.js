// npm run bench:stores -- [--quick]
import { DURABLE, startRedis } from '../../test/support/servers/redis-server.js';
import { startPostgres } from '../../test/support/servers/postgres-server.js';
import { memoryCosts } from './memory.js';
import { compare } from './rates.js';
import { ioredisSubject, nodeRedisSubject, postgresSubject } from './subjects.js';

const quick = process.argv.includes('--quick');
const size = quick ? { rounds: 1, calls: 200 } : { rounds: 5, calls: 4000 };
const whole = (value) => Math.round(value).toLocaleString('en-US');

console.log(
  'Calls a second, 32 at once, median of the rounds; and the store as a share of each.\n',
);
console.log('| Store | Call | Store | Plain commands | Empty round trips | With `@Idempotent` |');
console.log('|---|---|--:|--:|--:|--:|');
for (const [label, start, open, scale] of [
  ['Redis, ioredis', () => startRedis(), ioredisSubject, 1],
  ['Redis, node-redis', () => startRedis(), nodeRedisSubject, 1],
  ['Redis with fsync, ioredis', () => startRedis(DURABLE), ioredisSubject, 0.5],
  ['PostgreSQL with fsync', () => startPostgres({ fsync: 'on' }), postgresSubject, 0.25],
]) {
  const server = await start();
  const subject = await open(server.url);
  const rates = await compare(subject, { ...size, calls: size.calls * scale });
  for (const [call, { store, plain, empty, decorated }] of Object.entries(rates)) {
    const beside = (bare) => `${whole(bare)} (${whole((100 * store) / bare)}%)`;
    const share = `${whole(decorated)} (${whole((100 * decorated) / store)}%)`;
    const cells = [label, call, whole(store), beside(plain), beside(empty), share];
    console.log(`| ${cells.join(' | ')} |`);
  }
  await subject.close();
  await server.stop();
}

console.log('\n| Memory store | First call | Replay | A bare `Map` lookup |\n|---|--:|--:|--:|');
for (const keys of quick ? [1000, 10_000] : [100_000, 1_000_000]) {
  const costs = await memoryCosts(keys, quick ? 1000 : 50_000);
  console.log(`| ${whole(keys)} keys | ${costs.map((ns) => `${whole(ns)} ns`).join(' | ')} |`);
}
