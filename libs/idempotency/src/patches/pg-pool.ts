// Reads the `options`, the constructor and the `connect` listeners of the app's pg pool, and changes nothing.
// They are the only way to open one more connection like the pool's own, for when the app has filled the pool.
// A pool that has no such options gives no size, and `PostgresLockService` then stops the boot.

export interface PgClient {
  query(sql: string, parameters?: unknown[]): Promise<{ rows: unknown[] }>;
  on(event: string, listener: unknown): this;
  off(event: string, listener: unknown): this;
  release(destroy: boolean): void;
  end(): Promise<void>;
}

export interface PgPool {
  options?: { max: number; password?: unknown };
  totalCount: number;
  idleCount: number;
  waitingCount: number;
  connect(): Promise<PgClient>;
  on(event: string, listener: unknown): this;
  listeners(event: string): unknown[];
  end(): Promise<void>;
}

export function sizeOf(pool: PgPool): number {
  return pool.options?.max ?? 0;
}

/** A pool of one connection, set up like those of `pool`, that closes when it is idle. */
export function sparePool(pool: PgPool, changes: object = {}): PgPool {
  const { options } = pool;
  const Pool = pool.constructor as new (options: object) => PgPool;
  const limits = { max: 1, min: 0, idleTimeoutMillis: 10_000, allowExitOnIdle: true };
  // pg hides the password from a spread.
  const spare = new Pool({ ...options, password: options?.password, ...limits, ...changes }).on('error', () => {});
  for (const listener of pool.listeners('connect')) spare.on('connect', listener);
  return spare;
}
