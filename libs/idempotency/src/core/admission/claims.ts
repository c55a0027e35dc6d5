import { performance } from 'node:perf_hooks';
import { StoreUnavailableError } from '../errors.js';
import { Lease } from '../lease/lease.js';
import { earlierHoldOn } from '../outcome/cause.js';
import { Execution } from '../outcome/execution.js';
import type { Ports } from '../ports.js';
import { timeLimit } from '../promises.js';
import type { Progress } from '../record/progress.js';
import type { Mark, OperationRecord } from '../record/record.js';
import { ChurningMap } from '../store/churning-map.js';
import type { LockService } from '../store/lock.service.js';
import type { RecordStore } from '../store/record-store.js';
import type { Attempt } from './attempt.js';
import { undoLateClaim } from './late-claim.js';

/** Each claim that gets no reply has to be undone later. Past this many, an outage must not use up more memory. */
const MAX_BACKLOG = 10_000;
/** For how many `storeTimeout`s a claim that has missed its deadline keeps its room in the memory budget. */
const LATE_REPLY_TIMEOUTS = 5;

/** The right to run, or the record that is in the way. */
type ClaimResult = Execution | OperationRecord;

/**
 * The two ways in which an attempt comes to hold a record: it creates one, or takes over one that has been left.
 * If the store fails, both reject with `StoreUnavailableError`, so the caller gets 503 and nothing runs.
 */
export class Claims {
  private readonly underWay = new ChurningMap<string, Promise<ClaimResult>>();

  constructor(
    private readonly records: RecordStore,
    private readonly ports: Ports,
  ) {}

  /** Creates the record, unless the key has one. A burst of replays of one key shares one call to the store. */
  claim(attempt: Attempt): Promise<ClaimResult> {
    const shared = this.underWay.get(attempt.key);
    if (!shared) return this.claimIfAllowed(attempt);
    // A record in any other state may have changed since the shared call was sent.
    return shared.then((found) => (isCompleted(found) ? found : this.claimIfAllowed(attempt)));
  }

  /** Resolves to nothing if the record has changed since it was read. `changes` are for a background attempt. */
  async takeOver(
    attempt: Attempt,
    previous: OperationRecord,
    changes: Partial<Progress> = {},
  ): Promise<Execution | undefined> {
    if (this.records.shutdown.refusesWork) throw new StoreUnavailableError();
    const isNewOperation = previous.state === 'released';
    // The record's downstream keys and encrypted entries go by the fingerprint that it has.
    if (!isNewOperation) attempt.fingerprint = previous.fingerprint;

    const head = isNewOperation ? attempt : previous;
    const progress = { ...progressAfter(previous, attempt, this.ports), ...changes };
    const earlierMarks = isNewOperation ? undefined : previous.marks!;
    const isInBackground = changes.method !== undefined;
    const keptMarks = earlierMarks?.filter((mark) => outlastsTakeover(mark, isInBackground));
    const data = this.records.codec.unfinished(head, progress, keptMarks);

    const sentAt = performance.now();
    const newLease = (): Lease => new Lease(this.records, attempt, data, sentAt, progress.info!, earlierMarks);
    const isTaken = await this.acquire(newLease, (store) =>
      store.takeOver(attempt.key, previous.stored.data, attempt.lock, data),
    );
    if (!isTaken) {
      // A store's client that reconnects may send a call twice, and so lose the race to itself.
      const found = await this.acquire(newLease, (store) => store.read(attempt.key));
      if (found?.owner !== attempt.lock.owner) return undefined;
    }
    return new Execution(newLease(), this.ports, progress, earlierHoldOn(previous));
  }

  private claimIfAllowed(attempt: Attempt): Promise<ClaimResult> {
    const { backlog, shutdown, memory } = this.records;
    if (backlog >= MAX_BACKLOG) throw new StoreUnavailableError();
    if (shutdown.refusesWork) return this.readOnly(attempt);
    if (memory.isFull) return this.claimOnceThereIsRoom(attempt);
    return this.create(attempt);
  }

  /** While the app closes, a retry still gets its answer, but a new key gets 503. */
  private async readOnly(attempt: Attempt): Promise<OperationRecord> {
    const found = await this.records.peek(attempt.key);
    if (!found) throw new StoreUnavailableError();
    return found;
  }

  private async claimOnceThereIsRoom(attempt: Attempt): Promise<ClaimResult> {
    const { wait, storeTimeout } = attempt.settings;
    await this.records.memory.waitForRoom(attempt.startedAt + Math.max(wait, storeTimeout));
    return this.claim(attempt);
  }

  private create(attempt: Attempt): Promise<ClaimResult> {
    const { records } = this;
    const { key, lock, info, settings } = attempt;
    const data = records.codec.unfinished(attempt, { info, steps: [] });
    const sentAt = performance.now();
    const newLease = (): Lease => new Lease(records, attempt, data, sentAt, info);
    const claimed = this.acquire(newLease, (store) => store.claim(key, lock, data)).then(
      (stored) => {
        records.memory.endClaim();
        this.underWay.delete(key);
        // A store's client that reconnects may send a call twice, and so find its own lock.
        if (stored && stored.owner !== lock.owner) return records.decode(key, stored, sentAt);
        return new Execution(newLease(), this.ports);
      },
      (error: unknown) => {
        this.underWay.delete(key);
        // A reply that is only late may still bring a whole answer, so the claim keeps its room for a while.
        const patience = timeLimit(LATE_REPLY_TIMEOUTS * settings.storeTimeout);
        void Promise.race([records.deadlines.settled(error), patience]).then(() => records.memory.endClaim());
        throw error;
      },
    );
    records.memory.beginClaim();
    this.underWay.set(key, claimed);
    return claimed;
  }

  /**
   * A call that fails may have taken the lock, or may still take it. It is undone, or it would look like a crash.
   * A lease is made only once it is needed, but counts from before the call, so that it never outlasts the store's.
   */
  private acquire<Result>(newLease: () => Lease, action: (store: LockService) => Promise<Result>): Promise<Result> {
    return this.records.call(action, (call, isPending) => {
      if (isPending) void undoLateClaim(newLease(), call);
      else void newLease().giveBack();
    });
  }
}

/** What an attempt starts with when it takes a record over. */
function progressAfter(previous: OperationRecord, { info: ownInfo }: Attempt, { workflows }: Ports): Progress {
  if (previous.state === 'released') return { info: { ...ownInfo, salt: previous.notes!.salt }, steps: [] };
  const progress = previous.progress!;
  // A record of format 1 has no info. With no `ttl` it keeps the downstream keys that it had.
  const info = progress.info ?? { ...ownInfo, ttl: undefined };
  return {
    ...progress,
    info: { ...info, isAtomic: ownInfo.isAtomic },
    steps: workflows.stepsAtTakeover(progress.steps, previous.stored.data),
    // The cause is about the last attempt, and this one may end in another way.
    cause: undefined,
  };
}

function outlastsTakeover(mark: Mark, isInBackground: boolean): boolean {
  // Without these two marks, an operator would be alerted again after every attempt.
  if (mark === 'abandoned' || mark === 'delayed') return true;
  // An alert that a crash has lost is still owed after the next attempt.
  if (mark === 'unreported') return true;
  // That the client was told no counts until a client tries again.
  return mark === 'toldNo' && isInBackground;
}

function isCompleted(found: ClaimResult): found is OperationRecord {
  return !(found instanceof Execution) && found.state === 'completed';
}
