import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LockRecord, LockService } from '../locks/lock.service.js';
import type { Settings } from '../settings.js';
import { isFromThisProcess } from './attempt.js';
import { Deadlines } from './deadlines.js';
import { Heartbeat } from './heartbeat.js';
import { type OperationRecord, RecordCodec } from '../records/record-codec.js';

const MAX_RETRY_DELAY = 500;
const MAX_PATIENCE = 60_000;
const MAX_RETRY_TIME = 3_600_000;

/** This app's access to the store, and what it still owes it. */
export class Records {
  readonly codec: RecordCodec;
  readonly deadlines: Deadlines;
  readonly heartbeat = new Heartbeat();
  /** Writes that have failed and are being retried. */
  backlog = 0;
  /** Calls no longer wait for the store's `open()`. */
  isOpen = false;
  private opening?: Promise<void>;
  private isClosed = false;

  constructor(
    readonly store: LockService,
    private readonly settings: Settings,
  ) {
    this.codec = new RecordCodec(settings.encryption);
    this.deadlines = new Deadlines(settings.storeTimeout);
  }

  /** At boot, or earlier if one of the app's own hooks needs the store first. */
  open(): Promise<void> {
    return (this.opening ??= Promise.resolve(this.store.open?.(this.settings)).then(() => void (this.isOpen = true)));
  }

  /** An owner in this very process is alive even if an outage or a blocked event loop has cost it its lease. */
  decode(key: string, stored: LockRecord): OperationRecord {
    return this.codec.decode(
      key,
      stored,
      !stored.locked && isFromThisProcess(stored.owner) && this.heartbeat.has(stored.owner),
    );
  }

  async read(key: string): Promise<OperationRecord | undefined> {
    if (!this.isOpen) await this.deadlines.watch(this.open());
    const stored = await this.deadlines.watch(this.store.read(key));
    return stored && this.decode(key, stored);
  }

  /** Repeats a write until the store takes it, for an hour or until the app has closed.  */
  async retry(write: () => Promise<unknown>): Promise<void> {
    this.backlog++;
    const giveUpAt = performance.now() + MAX_RETRY_TIME;
    try {
      for (let tries = 0; !this.isClosed && performance.now() < giveUpAt; tries++) {
        try {
          await write();
          return;
        } catch (error) {
          // A call that is only late is still queued, and sending more would pile them up. But it may never settle.
          const patience = sleep(Math.min(MAX_RETRY_DELAY * 2 ** tries, MAX_PATIENCE), undefined, { ref: false });
          await Promise.all([
            Promise.race([this.deadlines.settled(error), patience]),
            sleep(Math.min(10 * 2 ** tries, MAX_RETRY_DELAY)),
          ]);
        }
      }
    } finally {
      this.backlog--;
    }
  }

  close(): void {
    this.isClosed = true;
    this.heartbeat.stop();
  }
}
