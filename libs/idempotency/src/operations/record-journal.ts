import { InProgressError } from '../errors.js';
import type { Attempt } from './attempt.js';
import { downstreamKey } from '../records/identity.js';
import type { StepOutcome } from '../records/record-codec.js';
import type { Records } from './records.js';
import { type Journal, transactionsOf } from './steps.js';

export function takenOver(): InProgressError {
  return new InProgressError('Another attempt has taken over this idempotency key. Retry with the same key.');
}

/** Writes an attempt's steps into its record, for as long as it owns it. */
export class RecordJournal implements Journal {
  /** The record may hold a step, so it must not be deleted. */
  hasEntries = false;
  /** A transaction was cut off because the lease was lost, which is no failure of the work's own. */
  isCutOff = false;
  /** Steps that have finished, but whose entry the store has not confirmed. */
  readonly unsaved = new Set<string>();

  constructor(
    private readonly records: Records,
    private readonly attempt: Attempt,
    private readonly execution: { readonly hasEnded: boolean },
  ) {}

  downstreamKey(step: string): string {
    return downstreamKey(this.attempt.key, this.attempt.fingerprint, step);
  }

  /** Asks the store every time: a process that was frozen cannot tell from its own clock. */
  async confirm(): Promise<void> {
    this.assertOpen();
    if (!(await this.append(''))) throw takenOver();
    this.assertOpen();
  }

  async save(outcome: StepOutcome): Promise<void> {
    const entry = this.entryFor(outcome);
    this.unsaved.add(entry);
    const isOwner = await this.append(entry);
    this.unsaved.delete(entry);
    if (!isOwner && !this.execution.hasEnded) throw takenOver();
  }

  async saveInTransaction(work: (db: unknown) => Promise<StepOutcome>): Promise<void> {
    const transaction = transactionsOf(this.records.store);
    try {
      let onWorked: () => void;
      const worked = new Promise<void>((resolve) => (onWorked = resolve));
      const committed = transaction(async (db) => {
        const entry = this.entryFor(await work(db));
        onWorked();
        return entry;
      }, this.attempt);
      // The work takes as long as it takes. What follows it is a call to the store like any other, with its own errors.
      await Promise.race([worked, committed]);
      await this.records.deadlines.watch(Promise.allSettled([committed]));
      if (await committed) return;
    } catch (error) {
      // A successor ends the transaction of the owner that it replaces, which then sees only a lost connection.
      if (this.execution.hasEnded || (await this.append(''))) throw error;
    }
    this.isCutOff = true;
    throw takenOver();
  }

  private assertOpen(): void {
    if (this.execution.hasEnded)
      throw new Error('A step cannot start after its operation has ended. Await every step.');
  }

  private entryFor(outcome: StepOutcome): string {
    this.hasEntries = true;
    return this.records.codec.step(this.attempt.key, this.attempt.fingerprint, outcome);
  }

  private append(entry: string): Promise<boolean> {
    return this.records.deadlines.watch(this.records.store.extend(this.attempt.key, this.attempt.lock, entry));
  }
}
