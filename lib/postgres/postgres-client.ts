import { ignore, type UserValue } from '../util/objects.js';

// Described by shape, so that our types need neither pg nor @types/pg installed.

/** The part of a pg client or pool that runs queries. */
export interface PostgresClient {
  // eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- as in pg
  query<Row extends object = UserValue>(
    query: string | { readonly text: string; readonly name?: string; readonly values?: unknown[] },
    values?: unknown[],
  ): Promise<{ rows: Row[]; rowCount: number | null; command: string }>;
}

export interface PooledClient extends PostgresClient {
  release(destroy?: boolean): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  listeners(event: 'error'): unknown[];
}

/** A pg `Pool`. Ending it is up to you. */
export interface PostgresPool extends PostgresClient {
  readonly totalCount: number;
  readonly ending?: boolean;
  readonly options?: { readonly max?: number };
  connect(callback: (error: Error | undefined, client: PooledClient | undefined) => void): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  on(event: 'acquire', listener: (client: PooledClient) => void): unknown;
}

export function sizeOf(pool: PostgresPool): number {
  return pool.options?.max ?? 10;
}

export function checkOut(pool: PostgresPool): Promise<PooledClient> {
  return new Promise((resolve, reject) => {
    pool.connect((error, client) => {
      if (client) resolve(client);
      else reject(error ?? new Error('The pool gave no connection'));
    });
  });
}

/** Without a listener, a connection that drops ends the process. Not every ORM listens. */
export function surviveLossOf(client: Pick<PooledClient, 'on' | 'listeners'>): void {
  if (!client.listeners('error').includes(ignore)) client.on('error', ignore);
}
