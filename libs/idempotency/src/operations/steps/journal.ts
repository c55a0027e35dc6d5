import { randomUUID } from 'node:crypto';
import type { IsolationLevel, LockService } from '../../locks/lock.service.js';
import type { RecordAddress } from '../../records/entry-codec.js';
import type { Entries, StepCall } from '../../records/progress.js';

/** `failed` is sure to have rolled back. `cutOff` has too, because the lease was lost. */
export type Commit = { kind: 'committed' } | { kind: 'failed'; error: unknown } | { kind: 'cutOff' };

/** Where an operation's progress is written down. A promise rejects only for a store fault. */
export interface Journal {
  readonly store: LockService;
  /** What downstream keys are derived from. */
  readonly address: RecordAddress;
  /** Takes an entry for the next write. */
  append<Kind extends keyof Entries>(kind: Kind, value: Entries[Kind]): void;
  /** Writes what was appended, and resolves to whether this attempt still owns the record. */
  flush(): Promise<boolean>;
  /** Runs `work` in a transaction that also writes the entry which it returns. */
  commit(work: (db: unknown) => Promise<StepCall>, isolation: IsolationLevel | undefined): Promise<Commit>;
}

/** For a request that came with no key: steps act the same, and nothing is remembered. */
export function keylessJournal(store: LockService): Journal {
  return {
    store,
    address: { key: randomUUID(), fingerprint: '' },
    append: () => {},
    flush: async () => true,
    commit: (work, isolation) =>
      store.transaction!((db) => work(db).then(() => ''), undefined, isolation).then(
        (): Commit => ({ kind: 'committed' }),
        (error: unknown): Commit => ({ kind: 'failed', error }),
      ),
  };
}
