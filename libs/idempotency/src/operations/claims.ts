import { performance } from 'node:perf_hooks';
import { StoreUnavailableError } from '../errors.js';
import type { LockRecord, LockService } from '../locks/lock.service.js';
import { afterCutOff, type Progress } from '../records/progress.js';
import { MARKS, type OperationRecord } from '../records/record.js';
import type { Attempt } from './attempt.js';
import { ChurningMap } from './churning-map.js';
import { Execution } from './execution.js';
import { Lease } from './lease.js';
import type { RecordStore } from './record-store.js';

/** Each claim that gets no reply has to be undone later. Past this many, an outage must not use up more memory. */
const MAX_BACKLOG = 10_000;

type Claimed = Execution | OperationRecord;

/** The two ways in which an attempt comes to hold a record. */
export class Claims {
  /** While the app closes, records are still replayed, but no work begins. */
  isClosing = false;
  private readonly underWay = new ChurningMap<string, Promise<Claimed>>();

  constructor(private readonly records: RecordStore) {}

  /** Resolves to the right to run, or to the record that is in the way. Replays of one key share a read. */
  claim(attempt: Attempt): Promise<Claimed> {
    const shared = this.underWay.get(attempt.key);
    if (shared) return shared.then((found) => (isCompleted(found) ? found : this.create(attempt)));
    const own = this.create(attempt);
    const forget = (): unknown => this.underWay.delete(attempt.key);
    own.then(forget, forget);
    this.underWay.set(attempt.key, own);
    return own;
  }

  /** Resolves to nothing if the record has changed since it was read. `changes` are for a background attempt. */
  async takeOver(
    attempt: Attempt,
    previous: OperationRecord,
    changes: Partial<Progress> = {},
  ): Promise<Execution | undefined> {
    if (this.isClosing) throw new StoreUnavailableError();
    const steps = previous.progress!.steps.map(afterCutOff);
    const progress = { profile: attempt.profile, ...previous.progress, steps, ...changes };
    // An operator is told once. What the last client was told counts until a client tries again.
    const marks = previous.marks!.filter((mark) => mark === 'abandoned' || (mark === 'toldNo' && changes.method));
    const data = this.records.codec.unfinished(previous, progress) + marks.map((mark) => MARKS[mark]).join('');
    const newLease = this.leaseFrom(attempt, data, previous);
    const isTaken = await this.acquire(newLease, (store) =>
      store.takeOver(attempt.key, previous.stored.data, attempt.lock, data),
    );
    if (isTaken) return new Execution(newLease(), progress);
    // A client that reconnects may send a call twice, and so lose the race to itself.
    const found = await this.acquire(newLease, (store) => store.read(attempt.key));
    return found?.owner === attempt.lock.owner ? new Execution(newLease(), progress) : undefined;
  }

  private async create(attempt: Attempt): Promise<Claimed> {
    const { records } = this;
    if (records.memory.isFull)
      await records.memory.waitForRoom(Math.max(attempt.settings.wait, attempt.settings.storeTimeout));
    if (records.backlog >= MAX_BACKLOG) throw new StoreUnavailableError();
    if (this.isClosing) return (await records.peek(attempt.key)) ?? Promise.reject(new StoreUnavailableError());
    const data = records.codec.unfinished(attempt, { profile: attempt.profile, steps: [] });
    const newLease = this.leaseFrom(attempt, data);
    let stored: LockRecord | undefined;
    records.memory.claims++;
    try {
      stored = await this.acquire(newLease, (store) => store.claim(attempt.key, attempt.lock, data));
    } finally {
      records.memory.claims--;
    }
    // A client that reconnects may send a call twice, and so find its own lock.
    return stored && stored.owner !== attempt.lock.owner
      ? records.decode(attempt.key, stored)
      : new Execution(newLease());
  }

  private leaseFrom(attempt: Attempt, data: string, previous?: OperationRecord): () => Lease {
    const sentAt = performance.now();
    return () => new Lease(this.records, attempt, data, sentAt, previous);
  }

  /** A call with no reply may have taken the lock, or may still take it. So it is undone now, and again if it lands. */
  private acquire<Result>(newLease: () => Lease, action: (store: LockService) => Promise<Result>): Promise<Result> {
    return this.records.call(action, (call) => {
      const giveBack = (): void => void newLease().giveBack();
      giveBack();
      call.then(giveBack, giveBack);
    });
  }
}

/** Any other state may have changed since the shared read was sent. */
function isCompleted(found: Claimed): found is OperationRecord {
  return !(found instanceof Execution) && found.state === 'completed';
}
