import { performance } from 'node:perf_hooks';
import { isOutcomeUnknown } from '../errors.js';
import { logger } from '../logger.js';
import { type Answer, exceeds } from '../records/answer.js';
import type { Attempt } from './attempt.js';
import type { Beating } from './heartbeat.js';
import type { Operation } from './operation.js';
import { type Ending, ENDINGS, type OperationRecord } from '../records/record-codec.js';
import { RecordJournal } from './record-journal.js';
import type { Records } from './records.js';
import { Steps } from './steps.js';
import { publish } from './telemetry.js';

const RENEWALS_PER_LEASE = 4;

export function reportUnknown(attempt: Attempt, reason: string): void {
  logger.error(`Outcome unknown for ${attempt.toString()}: ${reason}. IdempotencyService.inspect({ id }) finds it.`);
  publish('unknown', attempt);
}

/**
 * An attempt that holds its record. It keeps the lease alive, and ends in one of four ways. None of them rejects:
 * each resolves after one try at the store, and a write that failed goes on in the background.
 */
export class Execution implements Beating {
  slot = -1;
  hasEnded = false;
  isGivenBack = false;
  /** Set by a transport that can tell when no answer will come. */
  watcher?: { isStranded(): boolean };
  private journal?: RecordJournal;
  private steps?: Steps;
  private readonly runningSince = performance.now();
  private renewedAt = this.runningSince;
  private isUnlocking = false;
  private renewal?: Promise<unknown>;
  private isReported = false;

  constructor(
    private readonly records: Records,
    private readonly attempt: Attempt,
    /** The record that it took over. */
    private readonly previous: OperationRecord | undefined,
  ) {
    records.heartbeat.add(this, attempt.lock.lease);
  }

  get owner(): string {
    return this.attempt.lock.owner;
  }

  get operation(): Operation {
    this.journal ??= new RecordJournal(this.records, this.attempt, this);
    return (this.steps ??= new Steps(this.journal, this.previous?.steps));
  }

  beat(now: number): void {
    const { key, lock, settings } = this.attempt;
    if (now - this.runningSince >= settings.maxRunTime) return this.letLapse('it ran for longer than "maxRunTime"');
    if (now - this.renewedAt < lock.lease / RENEWALS_PER_LEASE || this.renewal || this.isUnlocking) return;
    if (!this.hasEnded && this.watcher?.isStranded()) return this.letLapse('its response was never sent');
    this.renewal = this.records.deadlines
      .watch(this.records.store.extend(key, lock, ''))
      .then(() => (this.renewedAt = now))
      .catch(() => {}) // The next beat tries again.
      .finally(() => (this.renewal = undefined));
  }

  /**
   * Stores the answer, or with none, that the work ran and its answer cannot be had.
   * Resolves to `false` if another attempt has the record: this answer must then not be sent.
   */
  complete(answer: Answer | undefined): Promise<boolean> {
    const { key, fingerprint, settings } = this.attempt;
    const kept = answer && !exceeds(answer.body, settings.maxResponseBytes) ? answer : undefined;
    if (!kept)
      logger.warn(`The response for ${this.attempt.toString()} is over "maxResponseBytes" or cannot be stored.`);
    const data = this.records.codec.completed(key, fingerprint, kept);
    this.report();
    return this.end(
      () => this.finish(data),
      () => this.restore(data),
    );
  }

  /** The work threw, outside HTTP, where there is no status to go by. */
  fail(error: unknown): Promise<void> {
    return isOutcomeUnknown(error) ? this.interrupt('it threw OutcomeUnknownError') : this.free();
  }

  /** The work failed, and a retry may run it. Finished steps stay. */
  free(): Promise<void> {
    return this.afterSteps(() => {
      if (this.steps?.isInDoubt) return this.interrupt('a step threw OutcomeUnknownError');
      this.report();
      if (this.journal?.isCutOff) return this.unlock('interrupted');
      return this.unlock(this.previous || this.journal?.hasEntries ? 'failed' : undefined);
    });
  }

  /** The work may have had its effect, and there is no answer. */
  interrupt(reason: string): Promise<void> {
    this.report(reason);
    return this.afterSteps(() => this.unlock('interrupted'));
  }

  /** The work never started: the record goes back to what it was. */
  giveBack(): Promise<void> {
    this.isReported = this.isGivenBack = true;
    return this.unlock(this.previous?.state as Ending | undefined);
  }

  /** A step that is still running keeps the key, or a retry would run it too. The response does not wait for it. */
  private afterSteps(action: () => Promise<void>): Promise<void> {
    this.hasEnded = true;
    if (!this.steps?.isBusy) return action();
    void this.steps.settled().then(action);
    return Promise.resolve();
  }

  private async unlock(ending: Ending | undefined): Promise<void> {
    const { store, deadlines } = this.records;
    const { key, lock } = this.attempt;
    // A renewal that landed afterwards would lock the record again.
    this.isUnlocking = true;
    if (this.renewal) await this.renewal;
    const entries = ending && [...(this.journal?.unsaved ?? []), ENDINGS[ending]].join('');
    await this.end(() =>
      deadlines.watch(entries ? store.extend(key, { ...lock, lease: 0 }, entries) : store.remove(key, lock.owner)),
    );
  }

  private async end(write: () => Promise<boolean>, ifNotOwner?: () => Promise<boolean>): Promise<boolean> {
    const { records } = this;
    this.hasEnded = true;
    try {
      const isWritten = (await write()) || (await ifNotOwner?.());
      records.heartbeat.delete(this);
      return isWritten === true;
    } catch {
      if (!this.isGivenBack) publish('store_error', this.attempt);
      void records.retry(async () => (await write()) || ifNotOwner?.()).then(() => records.heartbeat.delete(this));
      return true;
    }
  }

  private finish(data: string): Promise<boolean> {
    const { key, lock, settings } = this.attempt;
    return this.records.deadlines.watch(this.records.store.finish(key, lock.owner, data, settings.ttl));
  }

  /** The record is not this owner's: an earlier try stored the answer, a successor has it, or the store lost it. */
  private async restore(data: string): Promise<boolean> {
    const { key, lock } = this.attempt;
    const stored = await this.records.deadlines.watch(this.records.store.claim(key, lock, data));
    return stored && stored.owner !== lock.owner ? stored.data === data : this.finish(data);
  }

  /** Stops renewing. An answer that still comes is stored, unless a successor has the record by then. */
  private letLapse(reason: string): void {
    this.report(reason);
    this.records.heartbeat.delete(this);
  }

  private report(unknownBecause?: string): void {
    if (this.isReported) return;
    this.isReported = true;
    if (unknownBecause) reportUnknown(this.attempt, unknownBecause);
    else publish('executed', this.attempt);
  }
}
