import { messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import type { PostgresQuery } from './postgres-adapter.js';
import { type Statements, SWEEP_SIZE } from './statements.js';

export interface TableOptions {
  table: string;
  createTable: boolean;
  sweepInterval: number;
}

/** Looks after the table: creates it, and deletes its expired rows. */
export class PostgresTable {
  isReady = false;
  private preparing?: Promise<void>;
  private sweeper?: NodeJS.Timeout;
  private isSweeping = false;

  constructor(
    private readonly query: PostgresQuery,
    private readonly sql: Statements,
    private readonly options: TableOptions,
  ) {}

  /** Callers share one attempt. After a failure, the next caller starts another. */
  prepare(): Promise<void> {
    this.preparing ??= this.create().finally(() => (this.preparing = undefined));
    return this.preparing;
  }

  startSweeping(): void {
    this.sweeper ??= setInterval(() => void this.sweep(), this.options.sweepInterval).unref();
  }

  stopSweeping(): void {
    clearInterval(this.sweeper);
    this.sweeper = undefined;
  }

  private async create(): Promise<void> {
    const [{ present, encoding }] = (await this.query(this.sql.check, [])) as [{ present: boolean; encoding: string }];
    if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII') {
      throw new Error(`PostgresLockService needs a UTF8 database, and this one is ${encoding}.`);
    }
    if (!present && !this.options.createTable) {
      throw new Error(`PostgresLockService: the table ${this.options.table} is missing, and "createTable" is off.`);
    }
    if (!present) await this.query(this.sql.create, []);
    this.isReady = true;
  }

  private async sweep(): Promise<void> {
    if (this.isSweeping || !this.isReady) return;
    this.isSweeping = true;
    try {
      for (let count = SWEEP_SIZE; count === SWEEP_SIZE && this.sweeper;) {
        [{ count }] = (await this.query(this.sql.sweep, [])) as [{ count: number }];
      }
    } catch (error) {
      logger.warn(`Could not delete expired records: ${messageOf(error)}`);
    } finally {
      this.isSweeping = false;
    }
  }
}
