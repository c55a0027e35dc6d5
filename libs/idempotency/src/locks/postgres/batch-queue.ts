import type { KeyedRow, Route, StatementRunner } from './statement-runner.js';

const MAX_CALLS = 128;
const MAX_CHARACTERS = 2 ** 20;
/** How long calls wait for the statement before theirs. A slow or lost one holds them up no longer. */
const MAX_WAIT = 5;

export interface BatchCall extends KeyedRow {
  text?: string;
}

/** A statement that serves many calls, and returns at most one row for each key. */
export interface BatchStatement<Call> {
  sql: string;
  route: Route;
  parametersOf: (calls: Call[]) => unknown[];
  /** A write takes each key once, and only calls for which this gives the same value. */
  sharedBy?(call: Call): unknown;
}

interface Waiting<Call, Row> {
  call: Call;
  resolve(row: Row | undefined | Promise<Row | undefined>): void;
  reject(error: unknown): void;
}

/**
 * Collects the calls that are made while the last statement is under way, and sends them as the next one.
 * A statement costs the server far more than a row does. A lone call is sent at the end of its event-loop turn.
 */
export class BatchQueue<Call extends BatchCall, Row extends KeyedRow> {
  private waiting: Waiting<Call, Row>[] = [];
  private isBusy = false;

  constructor(
    private readonly runner: StatementRunner,
    private readonly statement: BatchStatement<Call>,
  ) {}

  add(call: Call): Promise<Row | undefined> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ call, resolve, reject });
      if (!this.isBusy) void this.drain();
    });
  }

  private async drain(): Promise<void> {
    this.isBusy = true;
    do {
      await new Promise(setImmediate);
      const sent = Promise.all(this.takeBatches().map((batch) => this.send(batch)));
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, MAX_WAIT);
        void sent.then(resolve).then(() => clearTimeout(timer));
      });
    } while (this.waiting.length > 0);
    this.isBusy = false;
  }

  private takeBatches(): Waiting<Call, Row>[][] {
    const { statement } = this;
    const batches: Waiting<Call, Row>[][] = [];
    const open = new Map<unknown, { batch: Waiting<Call, Row>[]; characters: number }>();
    const written = new Set<string>();
    for (const waiting of this.waiting.splice(0)) {
      const { call } = waiting;
      if (written.has(call.key)) {
        this.waiting.push(waiting);
        continue;
      }
      if (statement.sharedBy) written.add(call.key);
      const shared = statement.sharedBy?.(call);
      let group = open.get(shared);
      if (!group || group.batch.length === MAX_CALLS || group.characters >= MAX_CHARACTERS) {
        open.set(shared, (group = { batch: [], characters: 0 }));
        batches.push(group.batch);
      }
      group.batch.push(waiting);
      group.characters += call.text?.length ?? 0;
    }
    return batches;
  }

  private async send(batch: Waiting<Call, Row>[]): Promise<void> {
    const { sql, parametersOf, route } = this.statement;
    try {
      const calls = batch.map(({ call }) => call);
      const rows = await this.runner.runBatch<Call, Row>(sql, calls, parametersOf, route);
      batch.forEach((waiting, index) => waiting.resolve(rows[index]));
    } catch (error) {
      for (const waiting of batch) waiting.reject(error);
    }
  }
}
