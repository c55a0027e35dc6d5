import type { Lock, LockRecord, Plan } from '../../../core/store/lock.service.js';
import { type Batch, BatchQueue } from '../../sql/batch-queue.js';
import type { QueryRoute, StatementRunner } from '../../sql/statement-runner.js';
import type { Functions } from '../schema/functions.js';
import type { PlanStatements } from './plan-statements.js';
import { interval, lockParameters, renewalParameters } from './sql-fragments.js';
import type { Statements } from './statements.js';

/** Calls travel as arrays, so PostgreSQL's limit of 65,535 parameters does not apply. */
const MAX_CHARACTERS = 2 ** 20;

interface KeyedRow {
  key: string;
}

/** A statement that serves many calls, and returns at most one row for each key. */
interface BatchStatement<Call> extends Pick<Batch<Call, never>, 'failsWhole' | 'takesKeysOnce' | 'sharedBy'> {
  sql: string;
  route: QueryRoute;
  parametersOf: (calls: Call[]) => unknown[];
}

/** A call that writes a text under a lease. */
interface LeasedWrite extends Lock {
  key: string;
  text: string;
}

type Finish = Omit<LeasedWrite, 'lease'>;

interface OwnedKey {
  key: string;
  owner: string;
}

interface TakeOver extends LeasedWrite {
  seen: string;
}

type Planning = OwnedKey & Plan;

interface InsertedRow extends KeyedRow {
  /** The owner tells which of several calls for one key has won. */
  owner: string;
}

export interface ChangedRow extends KeyedRow {
  /** The record may have rows in the entries table. */
  hasEntries?: boolean;
}

export interface RecordRow extends ChangedRow, LockRecord {}

/** A row of the entries table that waits for a transaction's entry. A takeover deletes it. */
export interface Reservation extends KeyedRow {
  place: string;
  /** When the lease ends, and when the record does, in seconds on the server's clock. */
  lockedUntil: string;
  expiresAt: string;
}

/** The statements that serve many calls at once, each with a queue of its own. */
export interface Batches {
  insert: BatchQueue<LeasedWrite, InsertedRow>;
  insertOverExpired: BatchQueue<LeasedWrite, InsertedRow>;
  peek: BatchQueue<KeyedRow, RecordRow>;
  read: BatchQueue<KeyedRow, RecordRow>;
  extend: BatchQueue<LeasedWrite, KeyedRow>;
  append: BatchQueue<LeasedWrite, KeyedRow>;
  reserve: BatchQueue<LeasedWrite, Reservation>;
  finish: BatchQueue<Finish, ChangedRow>;
  remove: BatchQueue<OwnedKey, ChangedRow>;
  takeOverShort: BatchQueue<TakeOver, KeyedRow>;
  plan: BatchQueue<Planning, KeyedRow>;
  dropEntries: BatchQueue<KeyedRow, KeyedRow>;
}

export function batchesFor(runner: StatementRunner, sql: Statements & PlanStatements, functions: Functions): Batches {
  const byKey = <Row extends KeyedRow>(statement: string): BatchQueue<KeyedRow, Row> =>
    queueFor(runner, { sql: statement, route: 'query', parametersOf: (calls) => [keysOf(calls)] });
  const inserting = (statement: string): BatchStatement<LeasedWrite> => ({
    sql: statement,
    route: 'query',
    sharedBy: timesOf,
    parametersOf: newOwnersOf,
  });
  const renewing = (statement: string): BatchStatement<LeasedWrite> => ({
    sql: statement,
    route: 'urgentQuery',
    takesKeysOnce: true,
    sharedBy: timesOf,
    parametersOf: (calls) => [keysOf(calls), textsOf(calls), ...renewalParameters(calls[0]!)],
  });
  return {
    insert: queueFor(runner, { ...inserting(functions.insert.call), failsWhole: true }),
    insertOverExpired: queueFor(runner, inserting(sql.insertOverExpired)),
    peek: byKey(sql.peek),
    read: byKey(sql.read),
    extend: queueFor(runner, renewing(sql.extend)),
    append: queueFor(runner, renewing(functions.append.call)),
    reserve: queueFor(runner, renewing(sql.reserve)),
    finish: queueFor(runner, {
      sql: functions.finish.call,
      route: 'query',
      takesKeysOnce: true,
      sharedBy: ({ ttl }) => ttl,
      parametersOf: (calls) => [keysOf(calls), textsOf(calls), interval(calls[0]!.ttl)],
    }),
    remove: queueFor<OwnedKey, ChangedRow>(runner, {
      sql: sql.remove,
      route: 'query',
      takesKeysOnce: true,
      parametersOf: (calls) => [keysOf(calls), textsOf(calls)],
    }),
    takeOverShort: queueFor<TakeOver, KeyedRow>(runner, {
      sql: sql.takeOverShort,
      route: 'query',
      takesKeysOnce: true,
      sharedBy: timesOf,
      parametersOf: (calls) => [...newOwnersOf(calls), calls.map(({ seen }) => seen)],
    }),
    plan: queueFor<Planning, KeyedRow>(runner, {
      sql: sql.plan,
      route: 'query',
      takesKeysOnce: true,
      parametersOf: (calls) => [
        keysOf(calls),
        calls.map(({ owner }) => owner),
        calls.map(({ standing }) => standing),
        calls.map(({ reviewIn }) => (reviewIn === undefined ? null : interval(reviewIn))),
        calls.map(({ turn }) => turn?.queue ?? null),
        calls.map(({ turn }) => (turn ? interval(turn.dueIn) : null)),
      ],
    }),
    dropEntries: byKey(sql.dropEntries),
  };
}

function queueFor<Call extends KeyedRow, Row extends KeyedRow>(
  runner: StatementRunner,
  { sql, route, parametersOf, ...rules }: BatchStatement<Call>,
): BatchQueue<Call, Row> {
  return new BatchQueue<Call, Row>(runner, {
    ...rules,
    maxCharacters: MAX_CHARACTERS,
    async send(calls, tries): Promise<(Row | undefined)[]> {
      const rows = await runner.run<Row>(sql, parametersOf(calls), route, tries);
      const byKey = new Map(rows.map((row) => [row.key, row]));
      return calls.map(({ key }) => byKey.get(key));
    },
  });
}

/** The parameters `$1` to `$5` of a statement that gives records a new owner. */
function newOwnersOf(calls: LeasedWrite[]): unknown[] {
  return [keysOf(calls), calls.map(({ owner }) => owner), ...lockParameters(calls[0]!), calls.map(({ text }) => text)];
}

/** A statement takes one lease and one ttl, so only calls that agree on both can share it. */
function timesOf({ lease, ttl }: LeasedWrite): string {
  return `${lease} ${ttl}`;
}

function keysOf(calls: KeyedRow[]): string[] {
  return calls.map(({ key }) => key);
}

/** The JSON object that `TEXT_FOR_OWNER` looks into, from `<owner> <key>` to the call's text. */
function textsOf(calls: (OwnedKey & { text?: string })[]): string {
  const members = calls.map(({ owner, key, text = '' }) => {
    const name = JSON.stringify(`${owner} ${key}`);
    return `${name}:${JSON.stringify(text)}`;
  });
  return `{${members.join()}}`;
}
