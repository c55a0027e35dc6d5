import { performance } from 'node:perf_hooks';
import { within } from '../within.js';
import type { StatementRunner } from './statement-runner.js';

const MAX_CALLS = 128;
/**
 * The milliseconds between two statements, by how many are under way. A statement that is slow or lost hardly holds the
 * next up. Where all are slow, they grow larger and not more numerous: more would only queue for the pool's
 * connections.
 */
const GAPS = [0, 5, 250, 1000];
/** So many calls are worth a statement beside the one that is under way. */
const MIN_CALLS_BESIDE = 8;
/** So many calls are split into two statements when none is under way. That gains about 5% under load. */
const MIN_CALLS_TO_HALVE = 24;

export interface BatchCall {
  key: string;
  text?: string;
}

/** A statement that serves many calls. */
export interface Batch<Call, Row> {
  /** Resolves to one result for each call, in their order. It may send a statement `tries` times that loses a race. */
  send(calls: Call[], tries?: number): Promise<(Row | undefined)[]>;
  /** A statement takes no further call once the texts of its calls are this long. */
  maxCharacters: number;
  /** If the statement fails, its calls are not sent again one by one, since their callers have another way. */
  failsWhole?: true;
  /** An update changes a row once, so a second call for its key goes into a later statement. */
  takesKeysOnce?: true;
  /** Calls share a statement only if this gives the same value for them. */
  sharedBy?(call: Call): unknown;
}

/** A call that has not been answered, with the means to answer it. */
interface QueuedCall<Call, Row> {
  call: Call;
  resolve(row: Row | undefined | Promise<Row | undefined>): void;
  reject(error: unknown): void;
}

/**
 * Collects the calls that are made while a statement is under way, and sends them as the next one, since a statement
 * costs the server far more than a row does. Many calls go as two statements, so that the server can work on one
 * while Node handles the other's results.
 */
export class BatchQueue<Call extends BatchCall, Row> {
  private readonly waiting: QueuedCall<Call, Row>[] = [];
  private underWay = 0;
  private sentAt = -Infinity;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly runner: StatementRunner,
    private readonly statement: Batch<Call, Row>,
  ) {}

  add(call: Call): Promise<Row | undefined> {
    return new Promise((resolve, reject) => {
      const count = this.waiting.push({ call, resolve, reject });
      if (count === 1) setImmediate(this.sendWaiting);
      // By the next tick, all the promises that one reply has settled have made their calls.
      if (count === MIN_CALLS_BESIDE) process.nextTick(this.sendWaiting);
    });
  }

  /** Sends a call at once, in a statement of its own. */
  async sendAlone(call: Call): Promise<Row | undefined> {
    return (await this.statement.send([call]))[0];
  }

  private readonly sendWaiting = (): void => {
    const count = this.waiting.length;
    if (count === 0) return;
    clearTimeout(this.timer);
    const wait = this.sentAt + this.gapBefore(count) - performance.now();
    if (wait > 0) return this.sendIn(wait);

    this.sentAt = performance.now();
    const isHalved = this.underWay === 0 && count >= MIN_CALLS_TO_HALVE;
    const size = isHalved ? Math.ceil(count / 2) : count;
    for (const batch of this.takeBatches(Math.min(size, MAX_CALLS))) void this.occupy(this.send(batch));
    // Second calls for a key have stayed behind.
    if (this.waiting.length > 0) this.sendIn(GAPS[1]!);
  };

  /** How long after the last statement the next one, with so many calls, may be sent. */
  private gapBefore(count: number): number {
    if (this.underWay === 1 && count >= MIN_CALLS_BESIDE) return 0;
    return GAPS[Math.min(this.underWay, GAPS.length - 1)]!;
  }

  private sendIn(milliseconds: number): void {
    this.timer = setTimeout(this.sendWaiting, Math.ceil(milliseconds)).unref();
  }

  /** A statement that is late may be lost, and no longer counts as under way. */
  private async occupy(sent: Promise<void>): Promise<void> {
    this.underWay++;
    await within(this.runner.timeLimit, sent).catch(() => {});
    this.underWay--;
    if (this.waiting.length > 0) setImmediate(this.sendWaiting);
  }

  /** Sorts the waiting calls into batches, each of calls that can share a statement. */
  private takeBatches(size: number): QueuedCall<Call, Row>[][] {
    const { statement } = this;
    const batches: QueuedCall<Call, Row>[][] = [];
    const open = new Map<unknown, { batch: QueuedCall<Call, Row>[]; characters: number }>();
    const written = new Set<string>();
    for (const waiting of this.waiting.splice(0)) {
      const { call } = waiting;
      if (written.has(call.key)) {
        this.waiting.push(waiting);
        continue;
      }
      if (statement.takesKeysOnce) written.add(call.key);
      const shared = statement.sharedBy?.(call);
      let group = open.get(shared);
      if (!group || group.batch.length === size || group.characters >= statement.maxCharacters) {
        group = { batch: [], characters: 0 };
        open.set(shared, group);
        batches.push(group.batch);
      }
      group.batch.push(waiting);
      group.characters += call.text?.length ?? 0;
    }
    return batches;
  }

  private async send(batch: QueuedCall<Call, Row>[]): Promise<void> {
    try {
      const calls = batch.map(({ call }) => call);
      const rows = await this.resultsOf(calls);
      batch.forEach((waiting, index) => waiting.resolve(rows[index]));
    } catch (error) {
      for (const waiting of batch) waiting.reject(error);
    }
  }

  /** Sends the calls as one statement. If one call may have failed it, each is sent by itself. */
  private async resultsOf(calls: Call[]): Promise<(Row | undefined | Promise<Row | undefined>)[]> {
    const { statement } = this;
    const { failures } = this.runner;
    try {
      return await statement.send(calls, 1);
    } catch (error) {
      const mayBeOneCallsFault = failures.isContention(error) || failures.isBadValue(error);
      if (statement.failsWhole || !mayBeOneCallsFault) throw error;
      return calls.map((call) => this.sendAlone(call));
    }
  }
}
