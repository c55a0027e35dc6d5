import { performance } from 'node:perf_hooks';
import type { Attempt } from '../admission/attempt.js';
import { logger } from '../logger.js';
import { endOfPeriod } from '../record/operation-info.js';
import type { OperationInfo } from '../record/progress.js';
import type { RecordStore } from '../store/record-store.js';
import type { RecordCopy } from './record-copy.js';

/**
 * The calls to the store that the owner of a record makes. Each names the owner, which is the fencing token: the store
 * refuses the write of an attempt that has been taken over. Each method resolves to whether the record was still this
 * attempt's, and rejects if the store fails. The lease decides when they are called.
 */
export class RecordWriter {
  constructor(
    private readonly records: RecordStore,
    private readonly attempt: Attempt,
    private readonly copy: RecordCopy,
    /** When the last confirmed write was sent. The store began the lease later, so its lease ends no sooner than ours. */
    private renewedAt: number,
  ) {}

  /** By this process's clock the lease still runs, so nobody can have taken or released the record. */
  get isSurelyHeld(): boolean {
    return this.leaseAgeAt(performance.now()) < this.attempt.lock.lease;
  }

  leaseAgeAt(now: number): number {
    return now - this.renewedAt;
  }

  /** From here on a record that is gone may have been released by an operator, and so is not put back. */
  noteLeaseOver(): void {
    this.renewedAt = -Infinity;
  }

  /**
   * Appends the new entries, and starts the lease anew for `lease` milliseconds. A lease of 0 unlocks the record.
   * `isStillWanted` is asked if the store refuses, since the lease may have ended while the call was under way.
   */
  async extend(lease: number, isStillWanted: () => boolean): Promise<boolean> {
    const { key } = this.attempt;
    const lock = { ...this.attempt.lock, lease };
    const { entries, confirm } = this.copy.pending();
    const sentAt = performance.now();

    let isOwner = await this.records.send(entries, (store, text) => store.extend(key, lock, text));
    if (!isOwner && isStillWanted()) isOwner = await this.putBack(lease);
    if (!isOwner) return false;

    if (lease > 0 && !this.isSurelyHeld) await this.askForReview();
    confirm(this.records.memory.isOverrun);
    if (lease === 0) this.noteLeaseOver();
    else this.renewedAt = sentAt;
    return true;
  }

  /** Replaces the record with the completed one. */
  complete(data: string | Buffer): Promise<boolean> {
    return this.finish(data).then((isOwner) => isOwner || this.completeAfterRefusal(data));
  }

  /** Frees the key. A key that was once released keeps its salt, or it would get its former downstream keys back. */
  remove(info: OperationInfo): Promise<boolean> {
    const { key, lock } = this.attempt;
    if (info.salt === undefined) return this.records.call((store) => store.remove(key, lock.owner));
    const released = this.records.codec.released(this.attempt, info.salt);
    const ttl = Math.max(1, endOfPeriod(info) - Date.now());
    return this.records.call((store) => store.finish(key, lock.owner, released, ttl));
  }

  private finish(data: string | Buffer): Promise<boolean> {
    const { key, lock, settings } = this.attempt;
    return this.records.send(data, (store, text) => store.finish(key, lock.owner, text, settings.ttl));
  }

  /**
   * For when the store has refused the answer. Either an earlier try has stored this very answer, or a successor has
   * the record, or the record is gone. One that is gone is made anew, since a retry would otherwise run the work again.
   */
  private async completeAfterRefusal(data: string | Buffer): Promise<boolean> {
    const { key, lock } = this.attempt;
    const stored = await this.records.send(data, (store, text) => store.claim(key, lock, text));
    if (!stored) this.logLoss('its answer');
    if (stored && stored.owner !== lock.owner) return stored.data === data.toString();
    return this.finish(data);
  }

  /** A record that is gone while its lease runs has been lost by the store, and a duplicate would find the key free. */
  private async putBack(lease: number): Promise<boolean> {
    if (!this.isSurelyHeld) return false;
    const { key } = this.attempt;
    const lock = { ...this.attempt.lock, lease };
    const stored = await this.records.send(this.copy.whole, (store, text) => store.claim(key, lock, text));
    if (stored) return stored.owner === lock.owner;
    this.logLoss('its steps');
    return true;
  }

  /** Recovery may have set the record aside while this owner was frozen, and would never look at it again. */
  private askForReview(): Promise<unknown> {
    const { key, lock } = this.attempt;
    return this.records.call(
      async (store) => await store.plan?.(key, lock.owner, { standing: 'waiting', reviewIn: 0 }),
    );
  }

  private logLoss(content: string): void {
    logger.error(
      `The record for ${this.attempt.toString()} was gone from the store, and has been put back with ${content}.`,
    );
  }
}
