import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  InProgressError,
  KeyReusedError,
  OutcomeUnknownError,
  ResponseUnavailableError,
  StoreUnavailableError,
} from '../errors.js';
import type { LockRecord } from '../locks/lock.service.js';
import { logger } from '../logger.js';
import type { Answer } from '../records/answer.js';
import type { Attempt } from './attempt.js';
import { Execution, reportUnknown } from './execution.js';
import type { OperationRecord } from '../records/record-codec.js';
import type { Records } from './records.js';
import { publish } from './telemetry.js';
import { verdictOn } from './verdict.js';
import { WaitingRoom } from './waiting-room.js';

const DRAIN_TIME = 30_000;
/** An outage alone must not hold up a shutdown for all of that. */
const GIVE_BACK_TIME = 3000;
/** Each claim that gets no reply has to be undone later. Past this many, an outage must not use up more memory. */
const MAX_BACKLOG = 10_000;
const MAX_RACES = 100;

/** Decides whether an attempt runs, waits or is answered from its record. */
export class Coordinator {
  private readonly waitingRoom: WaitingRoom;
  private admitting = 0;
  private isClosing = false;

  constructor(readonly records: Records) {
    this.waitingRoom = new WaitingRoom(records);
  }

  /** Resolves to the right to run, or to the answer to replay. Rejects with the error that the caller gets. */
  async admit(attempt: Attempt): Promise<Execution | Answer> {
    const { records } = this;
    let record: OperationRecord | undefined;
    let previous: OperationRecord | undefined;
    let hasWaited = false;
    let racesLost = 0;
    this.admitting++;
    try {
      if (!records.isOpen) await records.deadlines.watch(records.open());
      for (;;) {
        switch (verdictOn(record, attempt)) {
          case 'claim': {
            const stored = await this.claim(attempt);
            // A client that reconnects may send a call twice, and so find its own lock.
            if (!stored || stored.owner === attempt.lock.owner)
              return this.begin(attempt, stored && previous, hasWaited);
            record = records.decode(attempt.key, stored);
            break;
          }
          case 'takeOver':
            previous = record!;
            if (await this.takeOver(attempt, previous)) return this.begin(attempt, previous, hasWaited);
            if (++racesLost === MAX_RACES) throw new InProgressError();
            record = undefined;
            break;
          case 'wait':
            hasWaited = true;
            record = await this.waitingRoom.wait(attempt);
            break;
          case 'replay':
            publish(hasWaited ? 'waited' : 'replayed', attempt);
            return record!.answer!;
          case 'mismatch':
            publish('mismatch', attempt);
            throw new KeyReusedError();
          case 'unknown':
            reportUnknown(attempt, 'an earlier attempt left no response');
            throw new OutcomeUnknownError();
          case 'unavailable':
            if (record!.fault) logger.error(`The record for ${attempt.toString()} cannot be read: ${record!.fault}.`);
            publish('unavailable', attempt);
            throw new ResponseUnavailableError();
        }
      }
    } catch (error) {
      if (error instanceof InProgressError) publish('conflict', attempt);
      if (error instanceof StoreUnavailableError) publish('store_error', attempt);
      throw error;
    } finally {
      this.admitting--;
    }
  }

  /** Refuses new keys, and waits until what is running has been stored. */
  async drain(): Promise<void> {
    this.isClosing = true;
    const { heartbeat } = this.records;
    const startedAt = performance.now();
    const isWithin = (time: number): boolean => performance.now() - startedAt < time;
    while (isWithin(GIVE_BACK_TIME) && heartbeat.size + this.records.backlog + this.admitting > 0) await sleep(10);
    while (isWithin(DRAIN_TIME) && heartbeat.unfinished + this.admitting > 0) await sleep(10);
    if (heartbeat.size > 0) logger.error(`The app is closing with ${heartbeat.size} records that it could not settle.`);
    this.records.close();
  }

  private claim(attempt: Attempt): Promise<LockRecord | undefined> {
    const { store, codec, backlog } = this.records;
    if (backlog >= MAX_BACKLOG) throw new StoreUnavailableError();
    if (this.isClosing) return this.readWhileClosing(attempt);
    return this.acquire(attempt, undefined, store.claim(attempt.key, attempt.lock, codec.started(attempt.fingerprint)));
  }

  private takeOver(attempt: Attempt, previous: OperationRecord): Promise<boolean> {
    const { store, codec } = this.records;
    if (this.isClosing) throw new StoreUnavailableError();
    const call = store.takeOver(attempt.key, previous.stored.data, attempt.lock, codec.resumed(previous));
    return this.acquire(attempt, previous, call);
  }

  private async readWhileClosing({ key }: Attempt): Promise<LockRecord> {
    const stored = await this.records.deadlines.watch(this.records.store.read(key));
    if (!stored) throw new StoreUnavailableError();
    return stored;
  }

  /** A call with no reply may have taken the lock, or may still take it. So it is undone now, and again if it lands. */
  private acquire<Result>(
    attempt: Attempt,
    previous: OperationRecord | undefined,
    call: Promise<Result>,
  ): Promise<Result> {
    return this.records.deadlines.watch(call, () => {
      const giveBack = (): void => void new Execution(this.records, attempt, previous).giveBack();
      giveBack();
      call.then(giveBack, giveBack);
    });
  }

  private begin(attempt: Attempt, previous: OperationRecord | undefined, hasWaited: boolean): Execution {
    const execution = new Execution(this.records, attempt, previous);
    if (!hasWaited || !attempt.caller?.hasLeft()) return execution;
    void execution.giveBack();
    throw new InProgressError();
  }
}
