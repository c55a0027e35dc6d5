import { setTimeout as sleep } from 'node:timers/promises';
import type { HeldRecord, IsolationLevel } from '../lock.service.js';
import type { PostgresAdapter, PostgresQuery } from './postgres-adapter.js';
import type { Names } from './schema.js';
import { Semaphore } from './semaphore.js';
import type { StatementRunner } from './statement-runner.js';
import { type TransactionStatements, transactionStatementsFor } from './transaction-statements.js';

const MAX_CHECK_INTERVAL = 1000;
const RETRY_DELAY = 100;
const ISOLATION_LEVELS: IsolationLevel[] = ['read committed', 'repeatable read', 'serializable'];

/** A row of the entries table that waits for a transaction's entry. A takeover deletes it. */
export interface Reservation {
  place: string;
  /** When the lease ends, and when the record does, in seconds on the server's clock. */
  lockedUntil: string;
  expiresAt: string;
}

/** What the work may change with `set local`, and the store's own statement needs as it was. */
interface Settings {
  role: string;
  searchPath: string;
}

type CommitOutcome = 'committed' | 'rolledBack' | 'unknown';

/** Rolls a transaction back. */
class NotTheOwner extends Error {}

/** Commits the app's writes together with a record's entry, for the record's owner only. */
export class PostgresTransactions {
  private readonly slots: Semaphore;
  private readonly sql: TransactionStatements;

  constructor(
    private readonly database: PostgresAdapter,
    private readonly runner: StatementRunner,
    names: Names,
    private readonly reserve: (held: HeldRecord) => Promise<Reservation | undefined>,
  ) {
    this.slots = new Semaphore(Math.max(1, database.poolSize - 1));
    this.sql = transactionStatementsFor(names);
  }

  async run(work: (db: unknown) => Promise<string>, held?: HeldRecord, isolation?: IsolationLevel): Promise<boolean> {
    if (isolation !== undefined && !ISOLATION_LEVELS.includes(isolation)) {
      throw new TypeError(`"isolation" must be one of: ${ISOLATION_LEVELS.join(', ')}.`);
    }
    let committing: Reservation | undefined;
    try {
      await this.slots.run(async () => {
        const reservation = held && (await this.reserve(held));
        if (held && !reservation) throw new NotTheOwner();
        await this.database.transaction(async (db, query) => {
          if (isolation) await query(`set transaction isolation level ${isolation}`, []);
          if (reservation) await this.fenced(() => work(db), query, held, reservation);
          else await work(db).then(() => query(this.sql.leaveUnfenced, []));
          committing = reservation;
        });
      });
      return true;
    } catch (error) {
      if (error instanceof NotTheOwner) return false;
      const outcome = committing ? await this.outcomeOfCommit(held!, committing) : 'rolledBack';
      if (outcome === 'rolledBack') throw error;
      return outcome === 'committed';
    }
  }

  private async fenced(
    work: () => Promise<string>,
    query: PostgresQuery,
    held: HeldRecord,
    { place, lockedUntil, expiresAt }: Reservation,
  ): Promise<void> {
    const record = [held.key, held.lock.owner];
    const [ours] = (await query(this.sql.enter, [...record, lockedUntil])) as Settings[];
    if (!ours) throw new NotTheOwner();
    const entry = await this.whileOwner(work(), held);
    const [theirs] = (await query(this.sql.switchSettings, [ours.role, ours.searchPath])) as [Settings];
    const filled = await query(this.sql.leave, [...record, place, entry, theirs.role, theirs.searchPath, expiresAt]);
    if (filled.length === 0) throw new NotTheOwner();
  }

  /**
   * A commit whose connection was lost may still be under way. Reported as a failure, its work could be done again.
   * If the outcome stays unknown, the attempt must stop: the next one takes the record over, which settles it.
   */
  private async outcomeOfCommit({ key, lock }: HeldRecord, { place }: Reservation): Promise<CommitOutcome> {
    const giveUpAt = Date.now() + lock.lease;
    do {
      try {
        const parameters = [key, lock.owner, place];
        const [row] = await this.runner.run<{ isFilled: boolean }>(this.sql.hasCommitted, parameters, 'urgentQuery');
        if (!row) break;
        return row.isFilled ? 'committed' : 'rolledBack';
      } catch {
        await sleep(RETRY_DELAY, undefined, { ref: false });
      }
    } while (Date.now() < giveUpAt);
    return 'unknown';
  }

  /** Work that hangs past its lease would keep its slot and its connection for good. */
  private whileOwner(work: Promise<string>, held: HeldRecord): Promise<string> {
    return new Promise((resolve, reject) => {
      let timer: NodeJS.Timeout | undefined;
      const check = async (): Promise<void> => {
        if (await this.isOwner(held).catch(() => true)) timer?.refresh();
        else reject(new NotTheOwner());
      };
      timer = setTimeout(() => void check(), Math.min(held.lock.lease, MAX_CHECK_INTERVAL)).unref();
      void work.then(resolve, reject).finally(() => {
        clearTimeout(timer);
        timer = undefined;
      });
    });
  }

  private async isOwner({ key, lock }: HeldRecord): Promise<boolean> {
    return (await this.runner.run(this.sql.owns, [key, lock.owner], 'urgentQuery')).length > 0;
  }
}
