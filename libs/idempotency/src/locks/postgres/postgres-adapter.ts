import { type PgClient, type PgPool, sizeOf, sparePool } from '../../patches/pg-pool.js';
import { isContention } from './failures.js';

/** Runs one statement with `$1`-style parameters and resolves to its rows. */
export type PostgresQuery = (sql: string, parameters: unknown[]) => Promise<unknown[]>;

/** What `PostgresLockService` needs from an ORM's connection. */
export interface PostgresAdapter<Transaction = unknown> {
  query: PostgresQuery;
  /** Commits if `work` resolves and rolls back if it rejects. `query` must run inside the transaction. */
  transaction(work: (transaction: Transaction, query: PostgresQuery) => Promise<void>): Promise<unknown>;
  /** How many connections the pool has. Transactions leave one of them free. */
  poolSize: number;
  /** Renews leases on a connection that the app's own work cannot use up. Default: `query`. */
  urgentQuery?: PostgresQuery;
  /** Builds an index on a connection that the app does not need, with no time limit. Default: `query`. */
  slowQuery?: PostgresQuery;
  /** Whether the calling code runs inside a transaction that the app has opened by itself. */
  isInTransaction?(): boolean;
  close?(): Promise<void>;
}

/** A `pg` pool. Typed loosely, so that `pg` does not have to be installed. */
export interface PostgresPool {
  connect(): Promise<unknown>;
  readonly totalCount: number;
}

/** A lost connection also fails its next query. Its `error` event only needs a listener, or the process ends. */
export function ignore(): void {}

export function queryOn(client: PgClient): PostgresQuery {
  return async (sql, parameters) => (await client.query(sql, parameters)).rows;
}

/** Not `pool.query`, which closes its connection after a lock timeout and then lets the retry jump the queue. */
async function queryOnPool(pool: PgPool, sql: string, parameters: unknown[]): Promise<unknown[]> {
  const client = (await pool.connect()).on('error', ignore);
  let isSound = true;
  try {
    return (await client.query(sql, parameters)).rows;
  } catch (error) {
    isSound = isContention(error);
    throw error;
  } finally {
    (isSound ? client.off('error', ignore) : client).release(!isSound);
  }
}

/** The adapter for a `pg` pool. For an ORM that is built on one, spread it and replace `transaction`. */
export function poolAdapter(source: PostgresPool): PostgresAdapter {
  const pool = source as unknown as PgPool;
  const poolSize = sizeOf(pool);
  let spare: PgPool | undefined;
  let slowClient: PgClient | undefined;
  return {
    poolSize,
    query: (sql, parameters) => queryOnPool(pool, sql, parameters),

    urgentQuery(sql: string, parameters: unknown[]): Promise<unknown[]> {
      const isFull = pool.totalCount - pool.idleCount + pool.waitingCount >= poolSize;
      return queryOnPool(isFull ? (spare ??= sparePool(pool)) : pool, sql, parameters);
    },

    async slowQuery(sql: string, parameters: unknown[]): Promise<unknown[]> {
      const own = sparePool(pool, { statement_timeout: undefined, query_timeout: undefined, lock_timeout: undefined });
      own.on('connect', (client: PgClient) => (slowClient = client));
      return queryOnPool(own, sql, parameters).finally(() => own.end());
    },

    async transaction(work: (client: unknown, query: PostgresQuery) => Promise<void>): Promise<void> {
      const client = (await pool.connect()).on('error', ignore);
      try {
        await client.query('begin');
        await work(client, queryOn(client));
        await client.query('commit');
      } catch (error) {
        // Closing rolls back. After a plain rollback, work that is still running could write outside the transaction.
        client.release(true);
        throw error;
      }
      client.off('error', ignore).release(false);
    },

    async close(): Promise<void> {
      for (const own of [spare, slowClient]) own?.end().catch(ignore);
      spare = slowClient = undefined;
    },
  };
}
