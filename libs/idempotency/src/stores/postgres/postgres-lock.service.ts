import type {
  DueQuery,
  Lock,
  LockRecord,
  OwnedRecord,
  Plan,
  RecordCount,
  ReviewQuery,
  UnfinishedQuery,
  UnfinishedRecord,
} from '../../core/store/lock.service.js';
import { watchStoreClient } from '../../effects/index.js';
import { DurabilityCheck } from '../sql/durability-check.js';
import { MAX_CLAIM_ROUNDS, SqlLockService } from '../sql/sql-lock.service.js';
import { type SqlLockOptions, withDefaults } from '../sql/sql-options.js';
import { StatementRunner } from '../sql/statement-runner.js';
import { Sweeper } from '../sql/sweeper.js';
import { isPool, poolAdapter, type PostgresAdapter, type PostgresPool } from './adapters/postgres-adapter.js';
import { isBadValue, isConnectionFailure, isContention } from './failures.js';
import { functionsFor } from './schema/functions.js';
import { Migration } from './schema/migration.js';
import { namesOf } from './schema/names.js';
import { lookForStandbys } from './standby-check.js';
import { type Batches, batchesFor, type RecordRow } from './statements/batches.js';
import { type PlanStatements, planStatementsFor } from './statements/plan-statements.js';
import { interval, lockParameters, renewalParameters } from './statements/sql-fragments.js';
import { type Statements, statementsFor } from './statements/statements.js';
import { PostgresTransactions } from './transactions/postgres-transactions.js';

export type PostgresLockOptions = SqlLockOptions;

/** Keeps records in PostgreSQL, where a step can commit together with the app's own writes. */
export class PostgresLockService<Transaction = unknown> extends SqlLockService {
  protected readonly database: PostgresAdapter;
  protected readonly runner: StatementRunner;
  protected readonly durability = new DurabilityCheck(() => lookForStandbys(this.runner.unprepared('query')));
  protected readonly sweeper: Sweeper;
  protected readonly transactions: PostgresTransactions;
  protected readonly sql: Statements & PlanStatements;
  private readonly batches: Batches;

  constructor(source: PostgresPool | PostgresAdapter<Transaction>, options: PostgresLockOptions = {}) {
    super();
    const { table, createTable, sweepInterval } = withDefaults(options, 'PostgresLockService');
    const database = adapterOf(source);
    watchStoreClient(database.pool);
    const names = namesOf(table);
    const migration = new Migration({
      names,
      createTable,
      beforeChange: () => this.durability.refuseInProduction(),
      query: (sql, parameters) => this.runner.unprepared('query')(sql, parameters),
      slowQuery: (sql, parameters) => this.runner.unprepared('slowQuery')(sql, parameters),
    });
    this.database = database;
    this.sql = { ...statementsFor(names), ...planStatementsFor(names) };
    this.runner = new StatementRunner(database, { isContention, isBadValue, isConnectionFailure }, migration);
    this.batches = batchesFor(this.runner, this.sql, functionsFor(names));
    const rounds = [this.sql.sweepRecords, this.sql.sweepEntries].map((statement) => () => this.sweep(statement));
    this.sweeper = new Sweeper(this.runner, this.durability, rounds, sweepInterval);
    this.transactions = new PostgresTransactions(database, this.runner, names, this.batches.reserve);
  }

  protected async claimChecked(key: string, lock: Lock, data: string): Promise<LockRecord | undefined> {
    const { owner, lease, ttl } = lock;
    const call = { key, owner, lease, ttl, text: data };
    // Most keys are new, and a plain insert costs the server far less than a statement that also reads.
    try {
      const inserted = await this.batches.insert.add(call);
      if (inserted?.owner === owner) return undefined;
    } catch (error) {
      // One locked row fails the whole batch. Reading sorts out the calls that need no insert.
      if (isConnectionFailure(error)) throw error;
    }
    // Rivals may create and remove the record between any two statements.
    for (let round = 0; round < MAX_CLAIM_ROUNDS; round++) {
      const record = await this.peek(key);
      if (record) return record;
      const inserted = await this.batches.insertOverExpired.add(call);
      if (inserted?.owner === owner) return undefined;
    }
    throw new Error('PostgreSQL neither creates a record nor shows one. Its reads must not go to a replica.');
  }

  async read(key: string): Promise<LockRecord | undefined> {
    const row = await this.batches.read.add({ key });
    return row && recordOf(row);
  }

  override async peek(key: string): Promise<LockRecord | undefined> {
    const row = await this.batches.peek.add({ key });
    if (!row) return undefined;
    // Few records need the entries table, so the frequent statement leaves it out. A record whose lease has ended
    // before it was completed must be given whole.
    const isInterrupted = !row.locked && row.owner !== '';
    return row.hasEntries && isInterrupted ? this.read(key) : recordOf(row);
  }

  async extend(key: string, lock: Lock, entry: string): Promise<boolean> {
    const { owner, lease, ttl } = lock;
    const isStep = entry !== '' && lease > 0;
    const batch = isStep ? this.batches.append : this.batches.extend;
    if (await batch.add({ key, owner, lease, ttl, text: entry })) return true;
    if (entry === '') return false;
    // Either the record is no longer this owner's, or the entry does not fit in its row.
    const parameters = [key, owner, ...renewalParameters(lock), entry];
    return (await this.runner.run(this.sql.addEntry, parameters, 'urgentQuery')).length > 0;
  }

  /** The record's entries are left to the sweeper, or each atomic request would pay a round trip for them. */
  async finish(key: string, owner: string, data: string, ttl: number): Promise<boolean> {
    return (await this.batches.finish.add({ key, owner, ttl, text: data })) !== undefined;
  }

  async remove(key: string, owner: string): Promise<boolean> {
    const row = await this.batches.remove.add({ key, owner });
    // Entries that cannot be deleted now are left to the sweeper.
    if (row?.hasEntries) await this.batches.dropEntries.add(row).catch(() => {});
    return row !== undefined;
  }

  async takeOver(key: string, seen: string, lock: Lock, data: string): Promise<boolean> {
    await this.check.pass();
    const { owner, lease, ttl } = lock;
    if (await this.batches.takeOverShort.add({ key, owner, lease, ttl, text: data, seen })) return true;
    // The record may have rows in the entries table, and its owner a transaction that is still open.
    await this.runner.run(this.sql.evict, [key]);
    const parameters = [key, owner, ...lockParameters(lock), data, seen];
    return (await this.runner.run(this.sql.takeOver, parameters)).length > 0;
  }

  override listUnfinished({
    prefix,
    after = '-infinity ',
    limit,
    onlyAbandoned,
  }: UnfinishedQuery): Promise<UnfinishedRecord[]> {
    // A position is the time of the claim, a space and the key.
    const [claimedAt, ...key] = after.split(' ');
    const statement = onlyAbandoned ? this.sql.listAbandoned : this.sql.list;
    return this.runner.run(statement, [`${prefix}::`, claimedAt, key.join(' '), limit]);
  }

  override async plan(key: string, owner: string, plan: Plan): Promise<boolean> {
    return (await this.batches.plan.add({ ...plan, key, owner })) !== undefined;
  }

  override listForReview({ prefix, limit }: ReviewQuery): Promise<OwnedRecord[]> {
    return this.runner.run(this.sql.listForReview, [`${prefix}::`, limit]);
  }

  override takeDue({ prefix, queue, limit, holdFor, newestFirst }: DueQuery): Promise<OwnedRecord[]> {
    const statement = newestFirst ? this.sql.takeNewestDue : this.sql.takeOldestDue;
    return this.runner.run(statement, [`${prefix}::`, queue, limit, interval(holdFor)]);
  }

  override async countUnfinished(prefix: string): Promise<RecordCount> {
    return (await this.runner.run<RecordCount>(this.sql.count, [`${prefix}::`]))[0]!;
  }

  private async sweep(statement: string): Promise<number> {
    return (await this.runner.run<{ count: number }>(statement, []))[0]!.count;
  }
}

function adapterOf(source: PostgresPool | PostgresAdapter): PostgresAdapter {
  const adapter = isPool(source) ? poolAdapter(source) : source;
  if (adapter?.poolSize >= 1) return adapter;
  throw new TypeError('PostgresLockService needs a pg Pool, or an adapter with query, transaction and poolSize.');
}

function recordOf({ owner, locked, data }: RecordRow): LockRecord {
  return { owner, locked, data };
}
