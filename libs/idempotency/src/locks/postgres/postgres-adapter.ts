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
  close?(): Promise<void>;
}

/** A `pg` pool. Typed loosely, so that `pg` does not have to be installed. */
export interface PostgresPool {
  connect(): Promise<unknown>;
  readonly totalCount: number;
}

interface Queryable {
  query(sql: string, parameters?: unknown[]): Promise<{ rows: unknown[] }>;
  on(event: string, listener: unknown): this;
  off(event: string, listener: unknown): this;
}

interface Pool extends Queryable {
  options: { max: number; password?: unknown };
  totalCount: number;
  idleCount: number;
  waitingCount: number;
  connect(): Promise<Queryable & { release(destroy: boolean): void }>;
  listeners(event: string): unknown[];
  end(): Promise<void>;
}

export const LOCK_TIMEOUT = '55P03';

/** A lost connection also fails its next query. Its `error` event only needs a listener, or the process ends. */
function ignore(): void {}

function queryOn(target: Queryable): PostgresQuery {
  return async (sql, parameters) => (await target.query(sql, parameters)).rows;
}

/** The adapter for a `pg` pool. For an ORM that is built on one, spread it and replace `transaction`. */
export function poolAdapter(source: PostgresPool): PostgresAdapter {
  const pool = source as unknown as Pool;
  let spare: Pool | undefined;
  return {
    poolSize: pool.options.max,
    query: queryOn(pool),

    async urgentQuery(sql: string, parameters: unknown[]): Promise<unknown[]> {
      const isFull = pool.totalCount - pool.idleCount + pool.waitingCount >= pool.options.max;
      // Not `pool.query`, which closes its connection after a lock timeout and then lets the retry jump the queue.
      const client = (await (isFull ? (spare ??= spareFor(pool)) : pool).connect()).on('error', ignore);
      let isSound = true;
      try {
        return await queryOn(client)(sql, parameters);
      } catch (error) {
        isSound = (error as { code?: unknown }).code === LOCK_TIMEOUT;
        throw error;
      } finally {
        (isSound ? client.off('error', ignore) : client).release(!isSound);
      }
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
      spare?.end().catch(ignore);
      spare = undefined;
    },
  };
}

/** One more connection, set up like the pool's own, that closes when it is idle. */
function spareFor(pool: Pool): Pool {
  const { options } = pool;
  const Twin = pool.constructor as new (options: object) => Pool;
  const limits = { max: 1, min: 0, idleTimeoutMillis: 10_000, allowExitOnIdle: true };
  // pg hides the password from a spread.
  const spare = new Twin({ ...options, password: options.password, ...limits }).on('error', ignore);
  for (const listener of pool.listeners('connect')) spare.on('connect', listener);
  return spare;
}
