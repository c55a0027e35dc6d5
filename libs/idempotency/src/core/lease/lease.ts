import type { Attempt } from '../admission/attempt.js';
import { ignoreError } from '../promises.js';
import type { OperationInfo } from '../record/progress.js';
import { type Mark, MARKS } from '../record/record.js';
import { MemoryShare } from '../store/memory-budget.js';
import type { RecordStore } from '../store/record-store.js';
import { publish } from '../telemetry.js';
import type { Beating } from './heartbeat.js';
import { RecordCopy } from './record-copy.js';
import { RecordWriter } from './record-writer.js';
import { Renewal } from './renewal.js';
import { WriteQueue } from './write-queue.js';

const RENEWALS_PER_LEASE = 4;
/** For how many `storeTimeout`s a read may be under way. It is over after one, but a busy process stretches that. */
const READ_TIMEOUTS = 5;

/**
 * - `held`: the work runs, and the lease is renewed. If the process dies now, the lease runs out and leaves a record
 *   with no answer and no mark, which the codec reads as `interrupted`.
 * - `lost`: the record is another owner's, or an operator has released it.
 * - `ended`: the work is over, and its last write has been sent.
 * - `givenBack`: the work never began, and the claim is being undone.
 */
type LeasePhase = 'held' | 'lost' | LastPhase;
type LastPhase = 'ended' | 'givenBack';

/** The write that ends a lease. */
interface EndingWrite {
  /** One try. Resolves to whether the record was still this attempt's. */
  readonly write: () => Promise<boolean>;
  /** Whether a reply that came after its deadline leaves nothing to do. */
  readonly hasLanded: (reply: unknown) => boolean;
}

const isAccepted = (reply: unknown): boolean => reply === true;

/** Whoever works under a lease. */
export interface Holder {
  /** Asked on every beat. Once the holder is overdue, the lease is left to run out. */
  checkOverdue(now: number): boolean;
}

/**
 * An attempt's hold on its record, and the only writer to that record. A lease ends in one of four ways: `complete()`,
 * `unlock()`, `remove()` or `giveBack()`. None of them rejects. Each resolves after one try at the store, and a write
 * that has failed is repeated in the background.
 */
export class Lease implements Beating {
  holder?: Holder;
  /** Makes an entry that goes out with each write which renews the lease. */
  renewalEntry?: (lease: number) => string;
  /** The store has not taken the ending at the first try. */
  isEndingLate = false;
  private phase: LeasePhase = 'held';
  private readonly copy: RecordCopy;
  private readonly writer: RecordWriter;
  private readonly queue = new WriteQueue();
  private readonly memory: MemoryShare;
  /** Made when the first renewal is due. Most work is over before that. */
  private renewal?: Renewal;
  private answerBytes = 0;

  /** `data` is all that the record should hold. `earlierMarks` are those of the record that the attempt took over. */
  constructor(
    readonly records: RecordStore,
    readonly attempt: Attempt,
    data: string,
    claimedAt: number,
    readonly info: OperationInfo,
    readonly earlierMarks?: readonly Mark[],
  ) {
    this.copy = new RecordCopy(data);
    this.writer = new RecordWriter(records, attempt, this.copy, claimedAt);
    this.memory = new MemoryShare(records.memory);
    this.startBeating();
  }

  get isGivenBack(): boolean {
    return this.phase === 'givenBack';
  }

  /** By this process's clock the lease still runs, so nobody can have taken or released the record. */
  get isSurelyHeld(): boolean {
    return this.writer.isSurelyHeld;
  }

  /** What the record holds once every write has landed. */
  get data(): string {
    return this.copy.whole.toString();
  }

  // While the work runs.

  beat(now: number): void {
    if (this.phase === 'ended' || this.phase === 'givenBack') return;
    if (this.holder?.checkOverdue(now)) {
      this.stopBeating();
      return;
    }
    const isDue = this.writer.leaseAgeAt(now) >= this.attempt.lock.lease / RENEWALS_PER_LEASE;
    // A write that is under way renews the lease too.
    if (!isDue || !this.queue.isIdle) return;
    this.renewal ??= new Renewal(this.records, () => this.flush());
    void this.renewal.start();
  }

  /** The entry goes out with the next write, and again with each later one until the store confirms it. */
  append(entry: string): void {
    this.copy.addUnconfirmed(entry);
    this.countMemory();
  }

  /** Keeps an entry that a transaction has written by itself, for the case that the store loses the record. */
  remember(entry: string): void {
    this.copy.addConfirmed(entry);
    this.countMemory();
  }

  /** Writes the new entries and renews the lease. Resolves to whether the record is still this attempt's. */
  flush(): Promise<boolean> {
    return this.queue.share(() => (this.phase === 'held' ? this.extend(this.attempt.lock.lease) : false));
  }

  /** Adds a mark, also after the lease has ended. A mark that is `late` goes out again with the next write. */
  async mark(mark: Mark): Promise<'saved' | 'late' | 'refused'> {
    const isSaved = (): boolean => this.copy.hasConfirmed(MARKS[mark]);
    if (isSaved()) return 'saved';
    this.append(MARKS[mark]);
    if (this.phase === 'held') await this.flush().catch(ignoreError);
    // An ending that is late is being repeated, and takes the mark along.
    const isOver = this.phase === 'ended' || this.phase === 'givenBack';
    if (isOver && !isSaved() && !this.isEndingLate) await this.unlock([]);

    if (isSaved()) return 'saved';
    return this.phase === 'held' || this.isEndingLate ? 'late' : 'refused';
  }

  // The endings.

  /** Stores the completed record. Resolves to `false` if another attempt has the key: the answer must then not be sent. */
  complete(data: string | Buffer): Promise<boolean> {
    this.answerBytes = data.length;
    this.countMemory();
    // A completed record has no owner, so a renewal that lands later is refused, and the answer need not queue behind it.
    return this.end('ended', { write: () => this.writer.complete(data), hasLanded: isAccepted });
  }

  /** Ends the lease and keeps the record, with marks that tell the next attempt how this one ended. */
  unlock(marks: readonly Mark[]): Promise<boolean> {
    return this.end('ended', this.unlocking(marks));
  }

  /** Ends the lease and frees the key. */
  remove(): Promise<boolean> {
    return this.end('ended', this.removal());
  }

  /** The work never began, so the record goes back to what it was before the claim or the takeover. */
  giveBack(): Promise<boolean> {
    const ending = this.earlierMarks ? this.unlocking(this.earlierMarks) : this.removal();
    return this.end('givenBack', ending);
  }

  /** Stops the renewals of a lease whose `giveBack()` has to wait for its place in line. */
  prepareToGiveBack(): void {
    this.phase = 'givenBack';
  }

  /** For a claim that may have landed after the first `giveBack()`. Beating again keeps it from looking like a crash. */
  giveBackAgain(): Promise<boolean> {
    this.startBeating();
    return this.giveBack();
  }

  private unlocking(marks: readonly Mark[]): EndingWrite {
    for (const mark of marks) this.append(MARKS[mark]);
    return { write: () => this.queue.endWith(() => this.extend(0)), hasLanded: isAccepted };
  }

  private removal(): EndingWrite {
    // A refusal also says that the record is no longer this owner's, so any reply will do.
    return { write: () => this.queue.endWith(() => this.writer.remove(this.info)), hasLanded: () => true };
  }

  private async extend(lease: number): Promise<boolean> {
    // A record that the store has lost is put back only by the write that fits the phase, and never by a give-back.
    const fittingPhase = lease === 0 ? 'ended' : 'held';
    if (this.renewalEntry && lease > 0) this.append(this.renewalEntry(lease));
    const isOwner = await this.writer.extend(lease, () => this.phase === fittingPhase);
    if (isOwner) this.countMemory();
    else if (this.phase === 'held') this.phase = 'lost';
    return isOwner;
  }

  private async end(phase: LastPhase, ending: EndingWrite): Promise<boolean> {
    this.phase = phase;
    // The holder leads to the request and its result, which a write that is late must not keep in memory.
    this.holder = undefined;
    try {
      const isOwner = await ending.write();
      this.stopBeating();
      return isOwner;
    } catch (failure) {
      this.isEndingLate = true;
      if (phase === 'ended') publish('store_error', this.attempt);
      void this.repeat(phase, ending, failure);
      // Nothing says that another attempt has the record. A caller that must be sure asks `isEndingLate`.
      return true;
    }
  }

  /** The lease stays in the heartbeat meanwhile, so that duplicates in this process wait, and so does a shutdown. */
  private async repeat(phase: LastPhase, ending: EndingWrite, failure: unknown): Promise<void> {
    const { results, giveBacks } = this.records.repeats;
    await this.records.repeat(failure, { ...ending, window: phase === 'ended' ? results : giveBacks });
    this.stopBeating();
    this.writer.noteLeaseOver();
  }

  private countMemory(): void {
    this.memory.resize(this.copy.length + this.answerBytes);
  }

  private startBeating(): void {
    const { owner, lease } = this.attempt.lock;
    this.records.heartbeat.add(owner, this, lease);
    this.memory.open();
    this.countMemory();
  }

  private stopBeating(): void {
    const { heartbeat, settings } = this.records;
    const { owner } = this.attempt.lock;
    this.memory.close();
    heartbeat.delete(owner);
    // A read that is under way may have found the record unlocked, and must not take that for a crash.
    if (!this.isSurelyHeld) heartbeat.noteLeaving(owner, READ_TIMEOUTS * settings.storeTimeout);
  }
}
