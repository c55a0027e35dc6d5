import { InProgressError, isTryLater, messageOf } from '../../errors.js';
import type { RecoveryOptions } from '../../idempotency.options.js';
import type { UnfinishedRecord } from '../../locks/lock.service.js';
import { logger } from '../../logger.js';
import { storeKey } from '../../records/identity.js';
import { MARKS, type OperationRecord } from '../../records/record.js';
import { recoverySettings } from '../../settings.js';
import type { Coordinator } from '../coordinator.js';
import { idIn, unfinishedPages } from '../listing.js';
import type { RecordStore } from '../record-store.js';
import { alert } from '../telemetry.js';
import { type Prognosis, prognosisFor } from './prognosis.js';
import { Resumer } from './resumer.js';

const MAX_INTERVAL = 30_000;
const MAX_AT_ONCE = 4;
/** How long one method counts as one of those. */
const MAX_TURN = 300_000;
/** Not 0, which would keep a frozen owner that wakes from renewing. */
const MARK_LEASE = 1;

/** Looks through the unfinished records now and then, and finishes or reports those whose client has not come back. */
export class Recovery {
  readonly resumer: Resumer;
  private readonly records: RecordStore;
  private readonly options: Required<RecoveryOptions>;
  /** How long a record, by its owner, has to be idle before it is worth reading again. A new attempt has a new owner. */
  private dueAfter = new Map<string, number>();
  /** The records that are due, by key, with the owner that left each. They wait here so that no sweep has to. */
  private readonly queue = new Map<string, string>();
  private resuming = 0;
  private timer?: NodeJS.Timeout;

  constructor(coordinator: Coordinator) {
    this.records = coordinator.records;
    this.resumer = new Resumer(coordinator);
    this.options = recoverySettings(this.records.settings);
  }

  start(): void {
    if (!this.records.store.listUnfinished) return;
    const sweep = (): void =>
      void this.sweep()
        // An outage is logged where it is met, and the next sweep tries again.
        .catch((error: unknown) => isTryLater(error) || logger.error(`Recovery failed: ${messageOf(error)}`))
        .then(() => this.timer?.refresh());
    this.timer ??= setTimeout(sweep, Math.min(this.options.after / 2, MAX_INTERVAL)).unref();
  }

  /** What is being finished goes on, and the shutdown waits for it as for a request. */
  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  /** An operator's word outranks the back-off, the count of attempts and what the client was told. */
  async resumeNow(id: string): Promise<void> {
    const record = await this.records.read(storeKey(this.records.settings.prefix, id));
    const name = record?.progress?.method?.name;
    if (!record) throw new Error('resume(): there is no such record. Check the scope, the route and the key.');
    if (record.state === 'running') throw new InProgressError('The record is running, so it was not resumed.');
    if (record.state === 'finished' || record.state === 'completed') return;
    if (name === undefined)
      throw new Error('resume(): the operation has called no durable method, so only a retry can finish it.');
    if (!this.resumer.methods.has(name))
      throw new Error(`resume(): this instance has no durable method ${JSON.stringify(name)}.`);
    await this.resumer.resume(record);
  }

  private async sweep(): Promise<void> {
    const stillListed = new Map<string, number>();
    for await (const page of unfinishedPages(this.records)) {
      for (const listed of page) {
        if (!this.timer) return;
        const name = `${listed.owner} ${listed.key}`;
        // An owner that was only frozen may have gone on since the record was read.
        if (listed.idleFor < this.options.after || this.queue.get(listed.key) === listed.owner) continue;
        const due = this.dueAfter.get(name) ?? 0;
        stillListed.set(name, listed.idleFor < due ? due : await this.examine(listed));
      }
    }
    this.dueAfter = stillListed;
  }

  /** Resolves to how long the record has to be idle before it is examined again. */
  private async examine(listed: UnfinishedRecord): Promise<number> {
    const record = await this.readIdle(listed.key, listed.owner);
    if (!record) return this.options.after;
    const prognosis = this.prognosisFor(record);
    if (prognosis.kind === 'leave') return Infinity;
    if (listed.idleFor < prognosis.idleFor) return prognosis.idleFor;
    if (prognosis.kind === 'abandon') await this.abandon(record, listed, prognosis.reason);
    else this.queue.set(listed.key, listed.owner);
    this.startQueued();
    return this.options.after;
  }

  private prognosisFor(record: OperationRecord): Prognosis {
    return prognosisFor(record, this.resumer.methods.has(record.progress?.method?.name ?? ''), this.options);
  }

  /** Resolves to nothing if the record has moved on since it was listed. */
  private async readIdle(key: string, owner: string): Promise<OperationRecord | undefined> {
    const record = await this.records.read(key);
    return record?.stored.owner === owner && record.state !== 'running' ? record : undefined;
  }

  private startQueued(): void {
    for (const [key, owner] of this.queue) {
      if (!this.timer || this.resuming >= MAX_AT_ONCE) return;
      this.queue.delete(key);
      this.resuming++;
      void this.recover(key, owner)
        .catch((error: unknown) => logFailure(key, error))
        .then(() => {
          this.resuming--;
          this.startQueued();
        });
    }
  }

  private async recover(key: string, owner: string): Promise<void> {
    const record = await this.readIdle(key, owner);
    if (!record || !this.timer || this.prognosisFor(record).kind !== 'recover') return;
    // A method that hangs must not keep its place for ever.
    let limit: NodeJS.Timeout;
    await new Promise<void>((resolve) => {
      limit = setTimeout(resolve, Math.min(record.progress!.method!.settings.maxRunTime, MAX_TURN)).unref();
      void this.resumer
        .resume(record)
        .catch((error: unknown) => logFailure(key, error))
        .then(resolve);
    });
    clearTimeout(limit!);
  }

  /** Of many instances, one succeeds in adding the mark. The owner stays, so an answer that it still gets is stored. */
  private async abandon(record: OperationRecord, { key, owner, ttl }: UnfinishedRecord, reason: string): Promise<void> {
    const { data } = record.stored;
    const isFirst = await this.records.call((store) =>
      store.takeOver(key, data, { owner, lease: MARK_LEASE, ttl }, data + MARKS.abandoned),
    );
    if (!isFirst) return;
    // Whoever hears the alert may act at once, so the mark's own lease has to be over.
    setTimeout(() => alert('abandoned', this.resumer.attemptFor(record), reason), 5 * MARK_LEASE);
  }
}

function logFailure(key: string, error: unknown): void {
  if (isTryLater(error)) return;
  logger.warn(`The record with id ${idIn(key)} could not be finished yet: ${JSON.stringify(messageOf(error))}`);
}
