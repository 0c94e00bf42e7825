import type { OnModuleInit } from '@nestjs/common';
import type { Pool } from 'pg';
import type { Order, Payment, Purchase } from './order.js';
import { OrdersRepository } from './orders.repository.js';

const IS_PENDING = `payment->>'status' = 'pending'`;

export class PostgresOrdersRepository extends OrdersRepository implements OnModuleInit {
  constructor(private readonly pool: Pool) {
    super();
  }

  /** Stands in for your migrations. The lock is for instances that start together. */
  async onModuleInit(): Promise<void> {
    await this.pool.query(`
      SELECT pg_advisory_xact_lock(hashtext('shop_orders'));
      CREATE TABLE IF NOT EXISTS shop_orders (
        id text PRIMARY KEY,
        amount integer NOT NULL,
        card text NOT NULL,
        payment jsonb NOT NULL DEFAULT '{"status":"pending"}',
        queued_at timestamptz NOT NULL DEFAULT now()
      );
      CREATE INDEX IF NOT EXISTS shop_orders_pending ON shop_orders (queued_at) WHERE ${IS_PENDING}`);
  }

  async find(orderId: string): Promise<Order | undefined> {
    const sql = 'SELECT id AS "orderId", amount, card, payment FROM shop_orders WHERE id = $1';
    return (await this.pool.query<Order>(sql, [orderId])).rows[0];
  }

  async add({ orderId, amount, card }: Purchase): Promise<void> {
    await this.pool.query(
      'INSERT INTO shop_orders (id, amount, card) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING',
      [orderId, amount, card],
    );
  }

  async record(orderId: string, payment: Payment): Promise<void> {
    await this.pool.query(
      `UPDATE shop_orders SET payment = $2, queued_at = now() WHERE id = $1 AND ${IS_PENDING}`,
      [orderId, payment],
    );
  }

  async countPending(): Promise<number> {
    const sql = `SELECT count(*) FROM shop_orders WHERE ${IS_PENDING}`;
    return Number((await this.pool.query<{ count: string }>(sql)).rows[0]?.count);
  }

  async nextPending(): Promise<string | undefined> {
    const sql = `SELECT id FROM shop_orders WHERE ${IS_PENDING} ORDER BY queued_at LIMIT 1`;
    return (await this.pool.query<{ id: string }>(sql)).rows[0]?.id;
  }
}
