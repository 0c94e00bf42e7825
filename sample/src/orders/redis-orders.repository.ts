import type { Redis } from 'ioredis';
import type { Order, Payment, Purchase } from './order.js';
import { OrdersRepository } from './orders.repository.js';

const PURCHASES = 'shop:purchases';
const PAYMENTS = 'shop:payments';
const PENDING = 'shop:pending';

const ADD = `if redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) == 1 then
  redis.call('ZADD', KEYS[2], ARGV[3], ARGV[1])
end`;
const SETTLE = `redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZREM', KEYS[2], ARGV[1])`;

export class RedisOrdersRepository extends OrdersRepository {
  constructor(private readonly redis: Redis) {
    super();
  }

  async find(orderId: string): Promise<Order | undefined> {
    const [purchase, payment] = await Promise.all([
      this.redis.hget(PURCHASES, orderId),
      this.redis.hget(PAYMENTS, orderId),
    ]);
    if (!purchase) return undefined;
    return {
      ...(JSON.parse(purchase) as Purchase),
      payment: payment ? (JSON.parse(payment) as Payment) : { status: 'pending' },
    };
  }

  async add(purchase: Purchase): Promise<void> {
    const json = JSON.stringify(purchase);
    await this.redis.eval(ADD, 2, PURCHASES, PENDING, purchase.orderId, json, Date.now());
  }

  async record(orderId: string, payment: Payment): Promise<void> {
    if (payment.status === 'pending') await this.redis.zadd(PENDING, 'XX', Date.now(), orderId);
    else await this.redis.eval(SETTLE, 2, PAYMENTS, PENDING, orderId, JSON.stringify(payment));
  }

  countPending(): Promise<number> {
    return this.redis.zcard(PENDING);
  }

  async nextPending(): Promise<string | undefined> {
    const [orderId] = await this.redis.zrange(PENDING, '0', '0');
    return orderId;
  }
}
