import type { Lock } from '../lock.service.js';
import type { PostgresAdapter, PostgresQuery } from './postgres-adapter.js';
import { Semaphore } from './semaphore.js';
import type { Statements } from './statements.js';

const MAX_CHECK_INTERVAL = 1000;

export interface Held {
  key: string;
  lock: Lock;
}

/** Rolls a transaction back. */
class NotTheOwner extends Error {}

/** Commits the app's writes together with a record's entry, for the record's owner only. */
export class PostgresTransactions {
  private readonly slots: Semaphore;

  constructor(
    private readonly database: PostgresAdapter,
    private readonly sql: Statements,
    private readonly isOwner: (held: Held) => Promise<boolean>,
  ) {
    this.slots = new Semaphore(Math.max(1, database.poolSize - 1));
  }

  async run(work: (db: unknown) => Promise<string>, held: Held | undefined): Promise<boolean> {
    const inside = async (db: unknown, query: PostgresQuery): Promise<void> => {
      await (held ? this.fenced(() => work(db), query, held) : work(db));
    };
    try {
      await this.slots.run(() => this.database.transaction(inside));
      return true;
    } catch (error) {
      if (error instanceof NotTheOwner) return false;
      throw error;
    }
  }

  private async fenced(work: () => Promise<string>, query: PostgresQuery, held: Held): Promise<void> {
    const { owner, lease, ttl } = held.lock;
    if ((await query(this.sql.enter, [held.key, owner])).length === 0) throw new NotTheOwner();
    const entry = await this.whileOwner(work(), held);
    const patience = String(Math.min(lease, 2 ** 31 - 1));
    if ((await query(this.sql.leave, [held.key, owner, lease, ttl, entry, patience])).length === 0)
      throw new NotTheOwner();
  }

  /** Work that hangs past its lease would keep its slot and its connection for good. */
  private whileOwner(work: Promise<string>, held: Held): Promise<string> {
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
}
