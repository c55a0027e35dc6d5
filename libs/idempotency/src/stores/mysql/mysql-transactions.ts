import { randomUUID } from 'node:crypto';
import type { HeldRecord } from '../../core/store/lock.service.js';
import { revocable } from '../sql/connections/revocable.js';
import { ignore } from '../sql/connections/sql-driver.js';
import type { StatementRunner } from '../sql/statement-runner.js';
import { NotTheOwner, SqlTransactions, type TransactionRun } from '../sql/transactions/sql-transactions.js';
import type { ServerSide } from '../sql/transactions/transaction-watch.js';
import { within } from '../within.js';
import type { MysqlAdapter } from './adapters/mysql-adapter.js';
import { MYSQL_DRIVER, type RawRow, type WriteResult } from './adapters/mysql-driver.js';
import { isUnknownSession, LOCK_WAIT_TIMEOUT, ROLLBACK_ERRORS } from './failures.js';
import { close, type CoreConnection, type CorePool, hooksOf, sizeOf } from './patches/mysql2-pool.js';
import { bytes, IS_LOCKED, newToken, numberOf } from './records/literals.js';
import type { RecordDeletion } from './records/record-deletion.js';
import { ENTRY_COLUMNS, piecesOf } from './records/record-entries.js';
import { isOwnedBy } from './records/record-rows.js';
import { type Reservations, reservationsIn } from './records/reservations.js';
import type { Tables } from './schema/schema.js';

/** The methods of a connection that reach the server. `commit` and the like go through `query`. */
const SENDING_METHODS = ['query', 'execute', 'prepare', 'changeUser', 'reset', 'end', 'close', 'destroy'];

/**
 * The name of the user lock that each connection holds from its first transaction on. Others find its session by that
 * lock, since after a restart or a failover its id may be another session's.
 */
const labels = new WeakMap<CoreConnection, string>();

type MysqlRun = TransactionRun<CoreConnection>;

interface MysqlTransactionParts {
  pool: CorePool;
  orm: MysqlAdapter | undefined;
  runner: StatementRunner;
  tables: Tables;
  deletion: RecordDeletion;
  server: { readonly rollsBackOnTimeout: boolean };
}

/**
 * The statements around an app's transaction on MySQL. A transaction touches only the row that was reserved for it. So
 * it holds no lock that a renewal needs, and no renewal conflicts with its snapshot.
 */
export class MysqlTransactions extends SqlTransactions<CorePool, CoreConnection> {
  private readonly reservations: Reservations;

  constructor(private readonly parts: MysqlTransactionParts) {
    super(MYSQL_DRIVER, parts.runner, sizeOf(parts.pool));
    this.reservations = reservationsIn(parts.runner, parts.tables);
  }

  /** Ends the session that has this label, which rolls its transaction back and frees its locks. */
  async endSession(label: string): Promise<void> {
    const [row] = await this.ask<RawRow<'id'>>(`select is_used_lock(${lockName(label)}) as id`);
    if (row!.id === null) return;
    try {
      await this.ask(`kill ${numberOf(row!.id)}`);
    } catch (error) {
      if (!isUnknownSession(error)) throw error;
    }
  }

  protected transact(run: MysqlRun): Promise<unknown> {
    return this.inSlot(run, () => this.transactInSlot(run));
  }

  protected async isOwner({ key, lock }: HeldRecord): Promise<boolean> {
    const owned = isOwnedBy([{ key, owner: lock.owner }]);
    return (await this.ask(`select 1 from ${this.parts.tables.records} r where ${owned} and ${IS_LOCKED}`)).length > 0;
  }

  private async transactInSlot(run: MysqlRun): Promise<void> {
    const { orm } = this.parts;
    const place = newToken();
    try {
      await (orm ? this.throughOrm(run, place, orm) : this.throughPool(run, place));
    } catch (error) {
      // A successor would take a row that is left for an open transaction, and end a session that does other work now.
      // The slot is kept meanwhile, or the next transaction would at once be that other work.
      if (run.held && run.watches.length > 0 && !run.checkCommit) {
        await within(this.runner.timeLimit, this.parts.deletion.cancelReservation(run.held.key, place)).catch(ignore);
      }
      throw error;
    }
  }

  private throughPool(run: MysqlRun, place: string): Promise<void> {
    return this.onOwnConnection(run, this.parts.pool, this.serverSideOf, async (connection) => {
      if (run.isolation) await send(connection, `set transaction isolation level ${run.isolation}`);
      await send(connection, 'start transaction');
      await this.inside(run, place, connection, () => this.performOn(run, connection));
    });
  }

  private throughOrm(run: MysqlRun, place: string, orm: MysqlAdapter): Promise<void> {
    const inside = async (db: unknown): Promise<void> => {
      // An entry that went out on another connection than the transaction's would commit by itself.
      if (run.watches.length !== 1) throw new Error("The adapter's transaction must take one connection of its pool.");
      await this.inside(run, place, run.watches[0]!.connection, () => this.perform(run, db));
    };
    return this.onOrmConnection(run, this.parts.pool, this.serverSideOf, (insideOrm) =>
      orm.transaction((db) => insideOrm(() => inside(db)), run.isolation),
    );
  }

  /** The work gets the promise form of the connection, and loses it when it ends. */
  private performOn(run: MysqlRun, connection: CoreConnection): Promise<string> {
    const lent = revocable(connection, SENDING_METHODS);
    const db = lent.handle.promise() as { prepare(sql: unknown): Promise<unknown> };
    // A prepared statement keeps the connection itself, and could not be taken away.
    db.prepare = (): Promise<never> =>
      Promise.reject(new Error('In a transaction, use execute() in place of prepare().'));
    return this.perform(run, db).finally(() => lent.revoke());
  }

  /** Runs between the transaction's begin and its commit. */
  private async inside(
    run: MysqlRun,
    place: string,
    connection: CoreConnection,
    perform: () => Promise<string>,
  ): Promise<void> {
    const { held } = run;
    const label = await this.label(connection);
    if (held) await this.reserve(run, place, label);

    // After a deadlock the server has rolled back, and each further statement would commit by itself. The work may catch
    // the error or have statements queued, so the connection is closed before it can send them.
    let isRolledBack = false;
    hooksOf(connection).onServerError = (errorNumber): void => {
      if (!this.endsTransaction(errorNumber)) return;
      isRolledBack = true;
      close(connection);
    };
    const entry = await perform();
    if (isRolledBack)
      throw new Error('MySQL has rolled the transaction back, as after a deadlock, and its work went on.');

    if (!held) {
      // Nothing on the server tells what has become of a transaction that belongs to no record.
      run.checkCommit = async () => 'unknown';
      return;
    }
    const row = `record_key = ${bytes(held.key)} and place = ${place} and piece = 0`;
    await this.fill(connection, row, entry);
    run.checkCommit = async () => {
      // `for update` waits for the transaction to end, if it is still open.
      const sql = `select data is not null as filled from ${this.parts.tables.entries} where ${row} for update`;
      const [found] = await this.ask<RawRow<'filled'>>(sql);
      if (!found) return 'unknown';
      return numberOf(found.filled) === 1 ? 'committed' : 'rolledBack';
    };
  }

  private endsTransaction(errorNumber: number): boolean {
    if (errorNumber === LOCK_WAIT_TIMEOUT) return this.parts.server.rollsBackOnTimeout;
    return ROLLBACK_ERRORS.includes(errorNumber);
  }

  private async label(connection: CoreConnection): Promise<string> {
    const known = labels.get(connection);
    // A reset frees a session's user locks.
    if (known && !this.parts.pool.config.resetOnRelease) return known;
    const label = `idempotency ${randomUUID()}`;
    labels.set(connection, label);
    await send(connection, `select get_lock(${lockName(label)}, 0) as taken`);
    return label;
  }

  private async reserve({ held, request }: MysqlRun, place: string, label: string): Promise<void> {
    const call = { key: held!.key, owner: held!.lock.owner, place, label };
    // The parallel steps of one operation could not share a statement, and would only wait for each other.
    const reserving = request ? this.reservations.add(call) : this.reservations.sendAlone(call);
    if (!(await within(this.runner.timeLimit, reserving))) throw new NotTheOwner();
  }

  /** The fence: it throws if a takeover has deleted the reserved row. */
  private async fill(connection: CoreConnection, row: string, entry: string): Promise<void> {
    const { entries } = this.parts.tables;
    const [first, ...others] = piecesOf(entry);
    const [result] = await send(connection, `update ${entries} set data = ${bytes(first!)} where ${row}`);
    if ((result as WriteResult).affectedRows === 0) throw new NotTheOwner();
    for (const [index, piece] of others.entries()) {
      const copy = `select record_key, place, ${index + 1}, series, data_offset, ${bytes(piece)}, null`;
      await send(connection, `insert into ${entries} ${ENTRY_COLUMNS} ${copy} from ${entries} where ${row}`);
    }
  }

  private readonly serverSideOf = (connection: CoreConnection): ServerSide => {
    // A connection that goes silent before it has a label holds no locks, and no session answers to this one.
    const label = (): string => labels.get(connection) ?? 'idempotency';
    return {
      isWorking: async () => {
        // The reply of a session that has just become idle may be on its way.
        const sessions = await this.ask(`
          select 1 from information_schema.processlist
          where id = is_used_lock(${lockName(label())}) and (command <> 'Sleep' or time <= 1)`);
        return sessions.length > 0;
      },
      end: () => this.endSession(label()),
    };
  };
}

function send(connection: CoreConnection, sql: string): Promise<unknown[]> {
  return MYSQL_DRIVER.query(connection, sql, []);
}

/** A label may have been read from a table, so it too travels as bytes. */
function lockName(label: string): string {
  return `convert(${bytes(label)} using ascii)`;
}
