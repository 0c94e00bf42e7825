// Each subject is a store, and two baselines with as many round trips on the same client:
// `plain` writes and reads the same record with no checks, and `ping` does nothing at all.
import { Redis } from 'ioredis';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import pg from 'pg';
import { createClient } from 'redis';
import { RECORD } from './workload.js';

function redisSubject(client, set, close) {
  return {
    store: new RedisIdempotencyStore(client),
    plain: {
      async first({ key, owner }) {
        await set(key, owner);
        await set(key, RECORD);
      },
      replay: ({ key }) => client.get(key),
    },
    ping: () => client.ping(),
    close,
  };
}

export function ioredisSubject(url) {
  const client = new Redis(url);
  const set = (key, value) => client.setex(key, 86_400, value);
  return redisSubject(client, set, () => client.disconnect());
}

export async function nodeRedisSubject(url) {
  const client = await createClient({ url }).connect();
  const set = (key, value) => client.setEx(key, 86_400, value);
  return redisSubject(client, set, () => client.destroy());
}

export async function postgresSubject(url) {
  const pool = new pg.Pool({ connectionString: url });
  await pool.query('CREATE TABLE plain (key text COLLATE "C" PRIMARY KEY, record text)');
  const prepared = (name, text, ...values) => pool.query({ name, text, values });
  return {
    store: new PostgresIdempotencyStore(pool),
    plain: {
      async first({ key }) {
        await prepared('insert', 'INSERT INTO plain VALUES ($1)', key);
        await prepared('update', 'UPDATE plain SET record = $2 WHERE key = $1', key, RECORD);
      },
      replay: ({ key }) => prepared('select', 'SELECT record FROM plain WHERE key = $1', key),
    },
    ping: () => prepared('ping', 'SELECT 1'),
    close: () => pool.end(),
  };
}
