import type { Lock } from '../lock.service.js';
import { BatchQueue } from './batch-queue.js';
import type { KeyedRow, StatementRunner } from './statement-runner.js';
import type { Statements } from './statements.js';

interface Write extends Lock {
  key: string;
  text: string;
}

type Finish = Omit<Write, 'lease'>;

export interface ChangedRow extends KeyedRow {
  /** The record may have rows in the entries table. */
  hasEntries?: boolean;
}

export interface RecordRow extends ChangedRow {
  owner: string;
  locked: boolean;
  /** Null in the row of a record that the statement has just created. */
  data: string | null;
}

/** The statements that serve many calls at once, each with a queue of its own. */
export interface Batches {
  claim: BatchQueue<Write, RecordRow>;
  peek: BatchQueue<KeyedRow, RecordRow>;
  read: BatchQueue<KeyedRow, RecordRow>;
  extend: BatchQueue<Write, KeyedRow>;
  finish: BatchQueue<Finish, ChangedRow>;
  dropEntries: BatchQueue<KeyedRow, KeyedRow>;
}

export function batchesFor(runner: StatementRunner, sql: Statements): Batches {
  const byKey = <Row extends KeyedRow>(statement: string): BatchQueue<KeyedRow, Row> =>
    new BatchQueue(runner, { sql: statement, route: 'query', parametersOf: (calls) => [keysOf(calls)] });
  return {
    claim: new BatchQueue(runner, {
      sql: sql.claim,
      route: 'query',
      parametersOf: (calls) =>
        (['key', 'owner', 'text', 'lease', 'ttl'] as const).map((field) => calls.map((call) => call[field])),
    }),
    peek: byKey(sql.peek),
    read: byKey(sql.read),
    extend: new BatchQueue(runner, {
      sql: sql.extend,
      route: 'urgentQuery',
      sharedBy: ({ lease, ttl }) => `${lease} ${ttl}`,
      parametersOf: (calls) => [keysOf(calls), textsOf(calls), calls[0]!.lease, calls[0]!.ttl],
    }),
    finish: new BatchQueue(runner, {
      sql: sql.finish,
      route: 'query',
      sharedBy: ({ ttl }) => ttl,
      parametersOf: (calls) => [keysOf(calls), textsOf(calls), calls[0]!.ttl],
    }),
    dropEntries: byKey(sql.dropEntries),
  };
}

function keysOf(calls: KeyedRow[]): string[] {
  return calls.map(({ key }) => key);
}

function textsOf(calls: Finish[]): string {
  return `{${calls.map(({ owner, key, text }) => `${JSON.stringify(`${owner} ${key}`)}:${JSON.stringify(text)}`).join()}}`;
}
