import { isObject, type UserValue } from '../util/objects.js';

/** Runs a statement with `$1` placeholders, and resolves with its rows or with `{ rows }`. */
export type RunSql = (sql: string, values: UserValue[]) => PromiseLike<unknown>;

/** For where placeholders cannot be used. In base64, no value can be read as SQL. */
export function inline(sql: string, values: unknown[]): string {
  return sql.replace(/\$(\d+)/g, (_, place: string) => {
    const base64 = Buffer.from(String(values[Number(place) - 1])).toString('base64');
    return `convert_from(decode('${base64}', 'base64'), 'UTF8')`;
  });
}

/** How to run SQL on the transaction of pg, TypeORM, Prisma, Kysely, Drizzle, MikroORM or Knex. */
export function queryOf(transaction: unknown): RunSql | undefined {
  const handle = Object(transaction) as Record<string, unknown>;
  const has = (method: string): boolean => typeof handle[method] === 'function';
  const call = (method: string, ...args: unknown[]): PromiseLike<unknown> =>
    (handle[method] as (...args: unknown[]) => PromiseLike<unknown>)(...args);

  if (has('$queryRawUnsafe')) {
    return (sql, values: unknown[]) => call('$queryRawUnsafe', sql, ...values);
  }
  if (has('executeQuery')) {
    return (sql, parameters) => {
      const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
      return call('executeQuery', { sql, parameters, query, queryId: { queryId: 'ballast' } });
    };
  }
  if (has('query')) return (sql, values) => call('query', sql, values);
  const method = ['execute', 'raw'].find(has);
  return method === undefined ? undefined : (sql, values) => call(method, inline(sql, values));
}

/** The first row of an answer. Columns have one-word names, which no ORM's plugin renames. */
export function firstRow(answer: unknown): Record<string, unknown> | undefined {
  const rows = isObject(answer) && 'rows' in answer ? answer.rows : answer;
  const row: unknown = Array.isArray(rows) ? rows[0] : undefined;
  return isObject(row) ? row : undefined;
}

/** Sends one statement at a time, as a connection of pg takes no more. */
export function oneAtATime(query: RunSql): RunSql {
  let last: Promise<unknown> = Promise.resolve();
  return (sql, values) => {
    const send = (): PromiseLike<unknown> => query(sql, values);
    return (last = last.then(send, send));
  };
}

/** A number that grows with each row that the open PostgreSQL transaction writes, if it counts them. */
export async function countWrites(query: RunSql): Promise<string | undefined> {
  const sql = `
    SELECT sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
      + pg_stat_get_xact_tuples_deleted(oid))::text AS writes
    FROM pg_catalog.pg_class WHERE relkind = 'r' AND current_setting('track_counts')::bool`;
  const writes = firstRow(await query(sql, []))?.writes;
  return typeof writes === 'string' ? writes : undefined;
}
