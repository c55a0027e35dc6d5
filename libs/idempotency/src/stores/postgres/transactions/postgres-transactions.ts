import { randomUUID } from 'node:crypto';
import type { HeldRecord } from '../../../core/store/lock.service.js';
import type { StatementRunner } from '../../sql/statement-runner.js';
import type { CommitCheck } from '../../sql/transactions/commit-outcome.js';
import { NotTheOwner, SqlTransactions, type TransactionRun } from '../../sql/transactions/sql-transactions.js';
import type { ServerSide } from '../../sql/transactions/transaction-watch.js';
import { within } from '../../within.js';
import { lendClient, PG_DRIVER, queryAtOnce } from '../adapters/pg-driver.js';
import { plainPoolOf, type PostgresAdapter, type PostgresQuery, queryOn } from '../adapters/postgres-adapter.js';
import type { PgClient, PgPool } from '../patches/pg-pool.js';
import type { Names } from '../schema/names.js';
import type { Batches, Reservation } from '../statements/batches.js';
import { type TransactionStatements, transactionStatementsFor } from './transaction-statements.js';

/** What the work may change with `set local`, and the store's own statement needs as it was. */
interface SessionSettings {
  role: string;
  searchPath: string;
}

/** What a fenced transaction learns from its first statement. */
interface Entrance extends SessionSettings {
  /** The lease that the reservation has renewed has not run out. An owner ends its lease only after its transactions. */
  isLeased: unknown;
}

/** How the store's statements get into a transaction: through an ORM one by one, or on a plain client several at once. */
interface TransactionChannel {
  query: PostgresQuery;
  /** Sends the transaction's first statement. */
  enter(sql: string, parameters: string[]): Promise<unknown[]>;
  perform(): Promise<string>;
  /** Sends the fence under the store's settings, and resolves to its rows. `row` is its first four parameters. */
  leave(row: string[], ours: SessionSettings, expiresAt: string): Promise<unknown[]>;
}

type PostgresRun = TransactionRun<PgClient>;

/** The statements around an app's transaction on PostgreSQL. */
export class PostgresTransactions extends SqlTransactions<PgPool, PgClient> {
  private readonly sql: TransactionStatements;

  constructor(
    private readonly database: PostgresAdapter,
    runner: StatementRunner,
    names: Names,
    private readonly reservations: Batches['reserve'],
  ) {
    super(PG_DRIVER, runner, database.poolSize);
    this.sql = transactionStatementsFor(names);
  }

  protected async transact(run: PostgresRun): Promise<unknown> {
    // Atomic requests reserve before they queue for a slot, so that many share a statement. The steps of one operation
    // could not share it, and thousands of them would wait for each other past the time limit.
    if (!run.request) return this.inSlot(run, async () => this.transactOn(run, await this.reserve(run)));
    const reservation = await this.reserve(run);
    return this.inSlot(run, () => this.transactOn(run, reservation));
  }

  protected async isOwner({ key, lock }: HeldRecord): Promise<boolean> {
    return (await this.ask(this.sql.owns, [key, lock.owner])).length > 0;
  }

  /** Work that belongs to no record has no reservation. */
  private async reserve({ held, request }: PostgresRun): Promise<Reservation | undefined> {
    if (!held) return undefined;
    const call = { key: held.key, ...held.lock, text: '' };
    const reserving = request ? this.reservations.add(call) : this.reservations.sendAlone(call);
    const reservation = await within(this.runner.timeLimit, reserving);
    if (!reservation) throw new NotTheOwner();
    return reservation;
  }

  private transactOn(run: PostgresRun, reservation: Reservation | undefined): Promise<unknown> {
    const { database } = this;
    const id = randomUUID();
    const inside = async (channel: TransactionChannel): Promise<void> => {
      const ending = reservation ? this.fenced(channel, id, run.held!, reservation) : this.unfenced(channel, id);
      run.checkCommit = await ending;
    };
    const serverSide = (): ServerSide => ({
      isWorking: async () => (await this.ask(this.sql.isWorking, [id])).length > 0,
      end: () => this.ask(this.sql.end, [id]),
    });

    const plainPool = plainPoolOf(database);
    if (plainPool) {
      return this.onOwnConnection(run, plainPool, serverSide, (client) => inside(this.plainChannel(run, client)));
    }
    if (!database.pool) return database.transaction((db, query) => inside(this.ormChannel(run, db, query)));
    return this.onOrmConnection(run, database.pool as unknown as PgPool, serverSide, (insideOrm) =>
      database.transaction((db, query) => insideOrm(() => inside(this.ormChannel(run, db, query)))),
    );
  }

  private plainChannel(run: PostgresRun, client: PgClient): TransactionChannel {
    const begin = run.isolation ? `begin isolation level ${run.isolation}` : 'begin';
    return {
      query: queryOn(client),
      enter: (sql, parameters) => queryAtOnce(client, `${begin}; ${sql}`, parameters),
      perform: () => {
        const lent = lendClient(client);
        return this.perform(run, lent.handle).finally(() => lent.revoke());
      },
      leave: (row, ours, expiresAt) =>
        queryAtOnce(client, this.sql.leaveAtOnce, [...row, ours.role, ours.searchPath, expiresAt]),
    };
  }

  private ormChannel(run: PostgresRun, db: unknown, query: PostgresQuery): TransactionChannel {
    return {
      query,
      enter: async (sql, parameters) => {
        if (run.isolation) await query(`set transaction isolation level ${run.isolation}`, []);
        return query(sql, parameters);
      },
      perform: () => this.perform(run, db),
      leave: async (row, ours, expiresAt) => {
        const [theirs] = (await query(this.sql.switchSettings, [ours.role, ours.searchPath])) as [SessionSettings];
        return query(this.sql.leave, [...row, theirs.role, theirs.searchPath, expiresAt]);
      },
    };
  }

  /** Runs work that belongs to no record. It resolves to the way to find out whether the commit has happened. */
  private async unfenced(channel: TransactionChannel, id: string): Promise<CommitCheck> {
    await channel.enter(this.sql.enterUnfenced, [id]);
    await channel.perform();
    const [{ txid }] = (await channel.query(this.sql.leaveUnfenced, [])) as [{ txid: string }];
    // Only a rollback is proof, since a promoted standby may have given the id to another transaction.
    return async () => {
      const [row] = await this.ask<{ status: string }>(this.sql.status, [txid]);
      if (row!.status === 'in progress') return undefined;
      return row!.status === 'aborted' ? 'rolledBack' : 'unknown';
    };
  }

  /** Runs the work and fills the reserved row. It resolves to the way to find out whether the commit has happened. */
  private async fenced(
    channel: TransactionChannel,
    id: string,
    held: HeldRecord,
    { place, lockedUntil, expiresAt }: Reservation,
  ): Promise<CommitCheck> {
    const record = [held.key, held.lock.owner];
    const [ours] = (await channel.enter(this.sql.enter, [held.lock.owner, id, lockedUntil])) as [Entrance];
    assertBoolean(ours.isLeased);
    const isOwner = ours.isLeased === true || (await channel.query(this.sql.owns, record)).length > 0;
    if (!isOwner) throw new NotTheOwner();
    const entry = await channel.perform();
    // The work may have switched to a role or a search path that cannot reach the store's tables.
    const [fence] = (await channel.leave([...record, place, entry], ours, expiresAt)) as { isPassed: unknown }[];
    // An adapter that gave booleans as text must not open the fence with an `f`.
    if (fence?.isPassed !== true) throw new NotTheOwner();
    // This check waits on the fence's row lock. So the commit is sent only once the fence has answered: if the two
    // shared a round trip, the check could find no lock and report a rollback while they were still on their way.
    return async () => {
      const [row] = await this.ask<{ isFilled: boolean }>(this.sql.hasCommitted, [...record, place]);
      if (!row) return 'unknown';
      return row.isFilled ? 'committed' : 'rolledBack';
    };
  }
}

/** Only `true` passes the fence, so with other values each transaction would look as if it had lost its lease. */
function assertBoolean(value: unknown): void {
  if (typeof value !== 'string' && typeof value !== 'number') return;
  throw new TypeError(
    "PostgresLockService needs PostgreSQL's booleans as true and false. Check the adapter, and the type parsers of pg.",
  );
}
