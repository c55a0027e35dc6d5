import { AsyncResource } from 'node:async_hooks';
import { messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import { Batcher } from '../batcher.js';
import { type Lock, type LockRecord, LockService } from '../lock.service.js';
import { LOCK_TIMEOUT, poolAdapter, type PostgresAdapter, type PostgresPool } from './postgres-adapter.js';
import { PostgresTable } from './postgres-table.js';
import { type Held, PostgresTransactions } from './postgres-transactions.js';
import { type Statements, statementsFor } from './statements.js';

export interface PostgresLockOptions {
  /** May name a schema. Default: `idempotency_records`. */
  table?: string;
  /** `false` leaves creating the table to the app's migrations. Default: `true`. */
  createTable?: boolean;
  /** How often expired rows are deleted, in milliseconds. Default: 10 seconds. */
  sweepInterval?: number;
}

type Claim = [key: string, owner: string, data: string, lease: number, ttl: number];
type Finish = [key: string, owner: string, data: string, ttl: number];
/** `data` is null in the row of a record that the statement has just created. */
type Row = { key: string; owner: string; locked: boolean; data: string | null };

/** A serialization failure, a deadlock, and a row that stayed locked. */
const PASSING_FAILURES: unknown[] = ['40001', '40P01', LOCK_TIMEOUT];
const MAX_TRIES = 20;

/** Keeps records in PostgreSQL, where a step can commit together with the app's own writes. */
export class PostgresLockService<Transaction = unknown> extends LockService {
  private readonly database: PostgresAdapter;
  private readonly sql: Statements;
  private readonly table: PostgresTable;
  private readonly transactions: PostgresTransactions;
  private readonly bootContext = new AsyncResource(PostgresLockService.name);
  private readonly claims = new Batcher<Claim, Row | undefined>((calls) => this.rowsByKey(this.sql.claim, calls));
  private readonly reads = new Batcher<[key: string], Row | undefined>((calls) => this.rowsByKey(this.sql.read, calls));
  private readonly finishes = new Batcher<Finish, boolean>((calls) => this.finishAll(calls));

  constructor(source: PostgresPool | PostgresAdapter<Transaction>, options: PostgresLockOptions = {}) {
    super();
    const { table = 'idempotency_records', createTable = true, sweepInterval = 10_000 } = options;
    if (!(sweepInterval >= 1 && sweepInterval < 2 ** 31)) {
      throw new TypeError('PostgresLockService: the "sweepInterval" option must be a positive number of milliseconds.');
    }
    const database = 'totalCount' in Object(source) ? poolAdapter(source as PostgresPool) : (source as PostgresAdapter);
    if (!(database?.poolSize >= 1)) {
      throw new TypeError('PostgresLockService needs a pg Pool, or an adapter with query, transaction and poolSize.');
    }
    this.database = database;
    this.sql = statementsFor(table);
    this.table = new PostgresTable((...call) => this.send(...call), this.sql, {
      table,
      createTable,
      sweepInterval,
    });
    this.transactions = new PostgresTransactions(database, this.sql, (held) => this.isOwner(held));
  }

  async claim(key: string, { owner, lease, ttl }: Lock, data: string): Promise<LockRecord | undefined> {
    for (;;) {
      const row = await this.claims.add([key, owner, data, lease, ttl]);
      if (row?.data === null && row.owner === owner) return undefined;
      if (row && row.data !== null) return recordOf(row);
      // A rival created the record after this statement took its snapshot. The next one sees it.
    }
  }

  async read(key: string): Promise<LockRecord | undefined> {
    const row = await this.reads.add([key]);
    return row && recordOf(row);
  }

  async extend(key: string, { owner, lease, ttl }: Lock, entry: string): Promise<boolean> {
    return (await this.query(this.sql.extend, [key, owner, lease, ttl, entry], true)).length > 0;
  }

  finish(key: string, owner: string, data: string, ttl: number): Promise<boolean> {
    return this.finishes.add([key, owner, data, ttl], data.length);
  }

  async remove(key: string, owner: string): Promise<boolean> {
    return (await this.query(this.sql.remove, [key, owner])).length > 0;
  }

  async takeOver(key: string, seen: string, { owner, lease, ttl }: Lock, data: string): Promise<boolean> {
    await this.query(this.sql.evict, [key, seen]);
    return (await this.query(this.sql.takeOver, [key, owner, lease, ttl, data, seen])).length > 0;
  }

  override transaction(work: (db: unknown) => Promise<string>, held?: Held): Promise<boolean> {
    return this.transactions.run(work, held);
  }

  override async open(): Promise<void> {
    this.table.startSweeping();
    await this.table.prepare().catch((error: unknown) => {
      // A server that is away may come back, and requests get 503 until then. One that says no will not.
      if (!isConnectionFailure(error)) throw error;
      logger.warn(`PostgreSQL cannot be reached: ${messageOf(error)}`);
    });
  }

  override async close(): Promise<void> {
    this.table.stopSweeping();
    await this.database.close?.();
  }

  private async rowsByKey(sql: string, calls: [key: string, ...unknown[]][]): Promise<(Row | undefined)[]> {
    const rows = (await this.query(sql, columnsOf(calls))) as Row[];
    const byKey = new Map(rows.map((row) => [row.key, row]));
    return calls.map(([key]) => byKey.get(key));
  }

  private async finishAll(calls: Finish[]): Promise<boolean[]> {
    const results = calls.map(() => false);
    for (const { place } of (await this.query(this.sql.finish, columnsOf(calls))) as { place: number }[]) {
      results[place - 1] = true;
    }
    return results;
  }

  private async isOwner({ key, lock }: Held): Promise<boolean> {
    return (await this.query(this.sql.owns, [key, lock.owner], true)).length > 0;
  }

  /** Where the default isolation is above read committed, a race for a key is an error that a second try clears. */
  private async query(sql: string, parameters: unknown[], isUrgent = false): Promise<unknown[]> {
    if (!this.table.isReady) await this.table.prepare();
    for (let tries = 1; ; tries++) {
      try {
        return await this.send(sql, parameters, isUrgent);
      } catch (error) {
        if (!PASSING_FAILURES.includes((error as { code?: unknown }).code) || tries === MAX_TRIES) throw error;
      }
    }
  }

  /** An ORM may join whatever transaction its caller's async context holds, and a batch is no one caller's. */
  private send(sql: string, parameters: unknown[], isUrgent = false): Promise<unknown[]> {
    const { database } = this;
    return this.bootContext.runInAsyncScope(() =>
      isUrgent && database.urgentQuery ? database.urgentQuery(sql, parameters) : database.query(sql, parameters),
    );
  }
}

function columnsOf(calls: unknown[][]): unknown[][] {
  return calls[0]!.map((_, column) => calls.map((call) => call[column]));
}

function recordOf({ owner, locked, data }: Row): LockRecord {
  return { owner, locked, data: data! };
}

/** A system error such as ECONNREFUSED, a server that is starting or full, or pg's words for a dead connection. */
function isConnectionFailure(error: unknown): boolean {
  const code = String((error as { code?: unknown }).code);
  return (
    /^(E[A-Z_]+|08...|57P0.|53300)$/.test(code) || /^(Connection terminated|timeout exceeded)/.test(messageOf(error))
  );
}
