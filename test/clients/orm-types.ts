// Is compiled, and never run: each adapter takes the real ORM, and gives its transaction's type.
import type { EntityManager } from '@mikro-orm/postgresql';
import type { TransactionHost } from '@nestjs-cls/transactional';
import type { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import type { Prisma, PrismaClient } from '@prisma/client';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import type { Kysely, Transaction } from 'kysely';
import type { Pool } from 'pg';
import type { DataSource, EntityManager as TypeOrmManager } from 'typeorm';
import * as postgres from '../../dist/esm/postgres/index.js';

declare const pool: Pool;
declare function an<T>(): T;
type Tables = { orders: { ref: string } };

function gives<Handle>(transaction: postgres.TransactionAdapter<Handle>) {
  return new postgres.PostgresIdempotencyStore(pool, { transaction });
}

const adapters = {
  typeOrm: postgres.typeOrmTransactions(an<DataSource>(), { isolation: 'serializable' }),
  prisma: postgres.prismaTransactions(an<PrismaClient>()),
  drizzle: postgres.drizzleTransactions(an<NodePgDatabase>()),
  kysely: postgres.kyselyTransactions(an<Kysely<Tables>>()),
  mikroOrm: postgres.mikroOrmTransactions(an<EntityManager>()),
  cls: postgres.clsTransactions(an<TransactionHost<TransactionalAdapterTypeOrm>>()),
};

gives<TypeOrmManager>(adapters.typeOrm);
gives<Prisma.TransactionClient>(adapters.prisma);
gives<{ rollback(): never }>(adapters.drizzle);
gives<Transaction<Tables>>(adapters.kysely);
gives<EntityManager>(adapters.mikroOrm);
gives<TypeOrmManager>(adapters.cls);

for (const adapter of Object.values(adapters)) {
  // @ts-expect-error None of them is `any`.
  gives<number>(adapter);
}
// @ts-expect-error A pool is no DataSource.
postgres.typeOrmTransactions(pool);
