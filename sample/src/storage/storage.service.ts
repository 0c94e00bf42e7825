import { once } from 'node:events';
import { Injectable, type OnApplicationShutdown } from '@nestjs/common';
import { Redis } from 'ioredis';
import type { IdempotencyStore } from 'nestjs-ballast';
import { Probe } from 'nestjs-ballast/health';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { Pool } from 'pg';
import { config } from '../config.js';

/** Neither client, left to its defaults, ever gives up on a frozen server. */
const TIMEOUT_MS = 5000;

/** Both clients reconnect by themselves, and the probe logs an outage once. */
const ignore = (): void => undefined;

const blame =
  (variable: string) =>
  (cause: unknown): never => {
    throw new Error(`Cannot connect to ${variable}: ${String(cause)}`, { cause });
  };

async function connectRedis(url: string): Promise<Redis> {
  // With no offline queue, a command fails at once in an outage and does not run after it.
  const redis = new Redis(url, { commandTimeout: TIMEOUT_MS, enableOfflineQueue: false });
  await once(redis, 'ready');
  return redis.on('error', ignore);
}

async function connectPostgres(connectionString: string): Promise<Pool> {
  const timeouts = { connectionTimeoutMillis: TIMEOUT_MS, query_timeout: TIMEOUT_MS };
  const pool = new Pool({ connectionString, ...timeouts }).on('error', ignore);
  await pool.query('SELECT 1');
  return pool;
}

/** The connections that the environment asks for. With neither, everything is kept in memory. */
@Injectable()
export class StorageService implements OnApplicationShutdown {
  constructor(
    readonly redis?: Redis,
    readonly postgres?: Pool,
  ) {}

  /** A wrong address stops the start, and so a rollout, before any customer meets it. */
  static async connect(): Promise<StorageService> {
    const { redisUrl, databaseUrl } = config;
    return new StorageService(
      redisUrl ? await connectRedis(redisUrl).catch(blame('REDIS_URL')) : undefined,
      databaseUrl ? await connectPostgres(databaseUrl).catch(blame('DATABASE_URL')) : undefined,
    );
  }

  createIdempotencyStore(): IdempotencyStore | undefined {
    if (this.redis) return new RedisIdempotencyStore(this.redis);
    return this.postgres && new PostgresIdempotencyStore(this.postgres);
  }

  /** Not critical: every instance shares these servers, and the home page needs neither. */
  @Probe('storage')
  async ping(): Promise<void> {
    await Promise.all([this.redis?.ping(), this.postgres?.query('SELECT 1')]);
  }

  async onApplicationShutdown(): Promise<void> {
    this.redis?.disconnect();
    await this.postgres?.end();
  }
}
