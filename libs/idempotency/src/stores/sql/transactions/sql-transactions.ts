import { messageOf, StoreUnavailableError } from '../../../core/errors.js';
import { logger } from '../../../core/logger.js';
import type { HeldRecord, IsolationLevel, WaitingRequest } from '../../../core/store/lock.service.js';
import { Semaphore } from '../../semaphore.js';
import { within } from '../../within.js';
import type { SqlDriver } from '../connections/sql-driver.js';
import { noticeConnections } from '../patches/taken-connections.js';
import type { StatementRunner } from '../statement-runner.js';
import { CommitGroup } from './commit-group.js';
import { type CommitCheck, outcomeOfCommit } from './commit-outcome.js';
import { ConnectionWait } from './connection-wait.js';
import { ISOLATION_LEVELS } from './isolation.js';
import { commitOrRollBack } from './own-transaction.js';
import { type ServerSide, TransactionWatch } from './transaction-watch.js';

/** A transaction's owner is checked at least this often while its work runs. */
const MAX_CHECK_INTERVAL = 1000;

/** Thrown inside a transaction to roll it back, once its record has another owner or its lease has run out. */
export class NotTheOwner extends Error {}

/** The arguments of `LockService.transaction`. */
export interface TransactionOrder {
  readonly work: (db: unknown) => Promise<string>;
  readonly held: HeldRecord | undefined;
  readonly isolation: IsolationLevel | undefined;
  readonly request: WaitingRequest | undefined;
}

/** One transaction, and how far it has come. */
export interface TransactionRun<Connection extends object> extends TransactionOrder {
  readonly wait: ConnectionWait;
  /** One for each connection that was taken to begin the transaction. */
  readonly watches: TransactionWatch<Connection>[];
  hasWorkBegun: boolean;
  /** Is set once only the commit is left. It finds out whether a commit that has failed has happened all the same. */
  checkCommit?: CommitCheck;
}

/** Runs inside an ORM's transaction. */
type InsideOrm = (inside: () => Promise<void>) => Promise<void>;

/**
 * Commits the app's writes together with a record's entry, for the record's owner only.
 *
 * A row for the entry is reserved before the work begins, and the transaction's last statement fills it. That row is
 * the fencing token: a takeover deletes it, and the former owner's transaction then rolls back. Each store has its own
 * statements for that.
 */
export abstract class SqlTransactions<Pool extends object, Connection extends object> {
  private readonly slots: Semaphore;
  private readonly committed = new CommitGroup();

  constructor(
    private readonly driver: SqlDriver<Pool, Connection>,
    protected readonly runner: StatementRunner,
    poolSize: number,
  ) {
    // Transactions leave one connection free, or they could all wait for a statement of the store's that has none. A
    // pool has 10 connections by default, and PgBouncer's `default_pool_size` is 20 for all instances together.
    this.slots = new Semaphore(Math.max(1, poolSize - 1));
  }

  /**
   * Resolves to `true` if the work has committed, and to `false` if the caller has lost the record or the commit's
   * outcome is unknown. It rejects only if nothing has committed.
   */
  run(order: TransactionOrder): Promise<boolean> {
    return new Promise((resolve, reject) => {
      if (order.isolation !== undefined && !ISOLATION_LEVELS.includes(order.isolation)) {
        throw new TypeError(`"isolation" must be one of: ${ISOLATION_LEVELS.join(', ')}.`);
      }
      const wait = new ConnectionWait(order.request, reject);
      this.runToItsEnd({ ...order, wait, watches: [], hasWorkBegun: false }).then(resolve, reject);
    });
  }

  /** Takes a slot and a connection, calls `perform()` in a transaction, fills the reserved row, and commits. */
  protected abstract transact(run: TransactionRun<Connection>): Promise<unknown>;

  /** Whether the owner's lease still runs. */
  protected abstract isOwner(held: HeldRecord): Promise<boolean>;

  /** Waits for a place among the transactions that may hold a connection. */
  protected inSlot(run: TransactionRun<Connection>, task: () => Promise<unknown>): Promise<unknown> {
    if (this.slots.isFull) run.wait.begin();
    return this.slots.run(() => {
      run.wait.end();
      run.wait.assertWanted();
      return task();
    });
  }

  /** Runs the app's work, and resolves to its entry. */
  protected perform(run: TransactionRun<Connection>, db: unknown): Promise<string> {
    run.wait.assertWanted();
    run.hasWorkBegun = true;
    return run.held ? this.whileOwner(run.work(db), run.held) : run.work(db);
  }

  /** Takes a connection for `inside`, which begins the transaction, and ends that transaction afterwards. */
  protected async onOwnConnection(
    run: TransactionRun<Connection>,
    pool: Pool,
    serverSideOf: (connection: Connection) => ServerSide,
    inside: (connection: Connection) => Promise<void>,
  ): Promise<void> {
    if (this.driver.isFull(pool)) run.wait.begin();
    const connection = await this.driver.connect(pool);
    this.watch(run, connection, serverSideOf(connection));
    await commitOrRollBack(this.driver, connection, this.runner.timeLimit, () => inside(connection));
  }

  /** Watches the connection that an ORM takes in `open`, which has to pass the body of its transaction to `insideOrm`. */
  protected async onOrmConnection(
    run: TransactionRun<Connection>,
    pool: Pool,
    serverSideOf: (connection: Connection) => ServerSide,
    open: (insideOrm: InsideOrm) => Promise<unknown>,
  ): Promise<void> {
    if (this.driver.isFull(pool)) run.wait.begin();
    const onTaken = (taken: object): void => this.watch(run, taken as Connection, serverSideOf(taken as Connection));
    await noticeConnections(pool, this.driver.connectMethod, onTaken, (stopNoticing) =>
      open(async (inside) => {
        // Any connection that is taken from here on is the work's own, and not the transaction's.
        stopNoticing();
        run.wait.end();
        try {
          await inside();
        } catch (error) {
          for (const watch of run.watches) watch.expectRollback();
          throw error;
        }
      }),
    );
  }

  /** Asks on another connection than the transaction's, and with a time limit, since that one may have gone silent too. */
  protected ask<Row>(sql: string, parameters: unknown[] = []): Promise<Row[]> {
    return within(this.runner.timeLimit, this.runner.run<Row>(sql, parameters, 'urgentQuery'));
  }

  private async runToItsEnd(run: TransactionRun<Connection>): Promise<boolean> {
    try {
      await this.transact(run);
      // Waiting pays only under load. Slots that are still full have just passed this one on to a request that queued.
      if (run.request && (this.slots.isFull || this.committed.hasMembers)) await this.committed.join();
      return true;
    } catch (error) {
      run.wait.end();
      // Drizzle does not release a connection whose `begin` has failed.
      for (const watch of run.watches) watch.release(true);
      if (error instanceof NotTheOwner) return false;
      const failure = failureOf(run, error);
      // There is no check until the work has ended, and so no commit can have been sent.
      if (!run.checkCommit) throw failure;
      const outcome = await outcomeOfCommit(run.checkCommit, run.held?.lock.lease ?? this.runner.timeLimit);
      if (outcome === 'rolledBack') throw failure;
      return outcome === 'committed';
    }
  }

  private watch(run: TransactionRun<Connection>, connection: Connection, server: ServerSide): void {
    run.wait.end();
    run.watches.push(new TransactionWatch(this.driver, connection, server, this.runner.timeLimit));
  }

  /** Rejects once the lease is lost. Work that hangs past its lease would keep its slot and its connection for good. */
  private whileOwner(work: Promise<string>, held: HeldRecord): Promise<string> {
    return new Promise((resolve, reject) => {
      let timer: NodeJS.Timeout | undefined;
      const check = async (): Promise<void> => {
        // A server that cannot be asked is no reason to give up, since the fence decides at the end.
        const isOwner = await this.isOwner(held).catch(() => true);
        if (isOwner) timer?.refresh();
        else reject(new NotTheOwner());
      };
      timer = setTimeout(() => void check(), Math.min(held.lock.lease, MAX_CHECK_INTERVAL)).unref();
      void work.then(resolve, reject).finally(() => {
        clearTimeout(timer);
        timer = undefined;
      });
    });
  }
}

/** The error that the caller gets. Where nothing of the app's is to blame, the fault is the store's. */
function failureOf<Connection extends object>(
  { watches, hasWorkBegun }: TransactionRun<Connection>,
  error: unknown,
): unknown {
  if (watches.some(({ isLost }) => isLost)) return storeFault('was closed because its connection went silent', error);
  if (hasWorkBegun || error instanceof StoreUnavailableError) return error;
  return storeFault('could not begin', error);
}

function storeFault(what: string, cause: unknown): StoreUnavailableError {
  logger.error(`A transaction ${what}: ${messageOf(cause)}`);
  return new StoreUnavailableError({ cause });
}
