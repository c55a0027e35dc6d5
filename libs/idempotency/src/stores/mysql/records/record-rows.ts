import { HEAD_LENGTH, type Lock } from '../../../core/store/lock.service.js';
import { type Batch, type BatchCall, BatchQueue } from '../../sql/batch-queue.js';
import type { QueryRoute, StatementRunner } from '../../sql/statement-runner.js';
import type { RawRow, WriteResult } from '../adapters/mysql-driver.js';
import type { Tables } from '../schema/schema.js';
import { bytes, EMPTY, fromNow, IS_LIVE, IS_LOCKED, newToken, NOW, textOf } from './literals.js';

/** The longest text that a row is given. A character takes up to six bytes in a statement, which must stay below 4 MiB. */
export const MAX_ROW_CHARACTERS = 2 ** 17;
/** Each append rewrites the row. Past this many bytes, entries become rows of their own. */
export const MAX_APPENDED_BYTES = 8192;
/** Enough for `HEAD_LENGTH` characters of any kind, and for one that is cut in two. */
const HEAD_BYTES = 4 * (HEAD_LENGTH + 1);

const NO_TURNS = 'review_at = null, queue = null, due_at = null';
export const NO_PLAN = `standing = 'unplanned', ${NO_TURNS}`;

/** Data as a row takes it. */
export interface RowData {
  text: string;
  /** The literal of the series to which the record's entries belong. */
  series: string;
  hasRest: boolean;
}

export interface OwnedCall extends BatchCall {
  readonly owner: string;
}

export interface LeasedCall extends OwnedCall, Lock {
  text: string;
}

export type InsertCall = LeasedCall & RowData;
type FinishCall = OwnedCall & RowData & { ttl: number };
export type PeekedRow = RawRow<'record_key' | 'owner' | 'series' | 'locked' | 'has_rest' | 'data'>;

/**
 * The statements on the records table that serve many calls at once. Each commits by itself and names its rows by their
 * primary key, so that it locks no others, and none for longer than it runs.
 */
export class RecordRows {
  /** Gives `true` if the whole batch was inserted. Otherwise, a row's `series` tells whether this call has made it. */
  readonly insert: BatchQueue<InsertCall, boolean>;
  readonly peek: BatchQueue<BatchCall, PeekedRow>;
  /** Starts leases anew, or ends them. */
  readonly renew: BatchQueue<LeasedCall, boolean>;
  /** Does the same, and appends the call's text. It leaves out a row in which that does not fit. */
  readonly append: BatchQueue<LeasedCall, boolean>;
  readonly finish: BatchQueue<FinishCall, boolean>;
  /** Without the hint, MySQL may scan a small table, and lock every row of it. */
  private readonly byKey: string;

  constructor(
    private readonly runner: StatementRunner,
    private readonly tables: Tables,
  ) {
    this.byKey = `${tables.records} r force index (primary)`;
    const queue = <Call extends BatchCall, Row>(
      batch: Omit<Batch<Call, Row>, 'maxCharacters'>,
    ): BatchQueue<Call, Row> => new BatchQueue(runner, { ...batch, maxCharacters: MAX_ROW_CHARACTERS });
    const leased = { takesKeysOnce: true, sharedBy: ({ lease, ttl }: Lock): string => `${lease} ${ttl}` } as const;

    this.insert = queue({ send: (calls, tries) => this.sendInserts(calls, tries) });
    this.peek = queue({ send: (calls) => this.sendPeeks(calls) });
    this.renew = queue<LeasedCall, boolean>({ ...leased, send: (calls, tries) => this.sendRenewals(calls, tries) });
    this.append = queue<LeasedCall, boolean>({ ...leased, send: (calls, tries) => this.sendAppends(calls, tries) });
    this.finish = queue<FinishCall, boolean>({
      takesKeysOnce: true,
      sharedBy: ({ ttl, series }) => `${ttl} ${series}`,
      send: (calls, tries) => this.sendFinishes(calls, tries),
    });
  }

  private async sendInserts(calls: InsertCall[], tries?: number): Promise<boolean[]> {
    // Batches that take their keys in the same order seldom deadlock.
    const sorted = calls.toSorted((one, other) => (one.key < other.key ? -1 : Number(one.key > other.key)));
    const rows = sorted.map(
      ({ key, owner, series, text, hasRest, lease, ttl }) =>
        `(${bytes(key)}, ${prefixOf(key)}, ${bytes(owner)}, ${series}, ${bytes(text)}, ${hasRest}, ${EMPTY}, 'unplanned', ` +
        `${NOW}, ${fromNow(lease)}, ${fromNow(lease + ttl)})`,
    );
    const sql = `
      insert ignore into ${this.tables.records}
        (record_key, prefix, owner, series, data, has_rest, write_log, standing, claimed_at, locked_until, expires_at)
      values ${rows.join()}`;
    const inserted = await this.write(sql, 'query', tries);
    return calls.map(() => inserted === calls.length);
  }

  /** Gives only the head of a locked record, which may be long. */
  private async sendPeeks(calls: BatchCall[]): Promise<(PeekedRow | undefined)[]> {
    const rows = await this.runner.run<PeekedRow>(`
      select record_key, owner, series, has_rest, ${IS_LOCKED} as locked,
        if(${IS_LOCKED}, left(data, ${HEAD_BYTES}), data) as data
      from ${this.byKey} where ${hasKeyOf(calls)} and ${IS_LIVE}`);
    const byKey = new Map(rows.map((row) => [textOf(row.record_key), row]));
    return calls.map(({ key }) => byKey.get(key));
  }

  private async sendRenewals(calls: LeasedCall[], tries?: number): Promise<boolean[]> {
    const owned = isOwnedBy(calls);
    const renewed = await this.write(
      `update ${this.byKey} set ${renewal(calls[0]!)} where ${owned}`,
      'urgentQuery',
      tries,
    );
    if (renewed === calls.length) return calls.map(() => true);
    // A pool may count only the rows that have changed. Whoever owns a record now also owned it a moment ago.
    return this.whichMatch(calls, owned);
  }

  private sendAppends(calls: LeasedCall[], tries?: number): Promise<boolean[]> {
    const token = newToken();
    const text = forEachKey(calls, (call) => bytes(call.text));
    const length = forEachKey(calls, (call) => String(Buffer.byteLength(call.text)));
    const sql = `
      update ${this.byKey}
      set data = concat(data, ${text}), write_log = concat(write_log, ${token}), ${renewal(calls[0]!)}
      where ${isOwnedBy(calls)} and length(data) + ${length} <= ${MAX_APPENDED_BYTES}`;
    return this.writeLogged(calls, sql, token, 'urgentQuery', tries);
  }

  /** The entries of the former series are left to the sweeper. */
  private sendFinishes(calls: FinishCall[], tries?: number): Promise<boolean[]> {
    const token = newToken();
    const { series, hasRest, ttl } = calls[0]!;
    const sql = `
      update ${this.byKey}
      set data = ${forEachKey(calls, ({ text }) => bytes(text))}, owner = ${EMPTY}, series = ${series},
        has_rest = ${hasRest}, write_log = ${token}, seal = null, locked_until = 0, expires_at = ${fromNow(ttl)},
        standing = 'completed', ${NO_TURNS}
      where ${isOwnedBy(calls)}`;
    return this.writeLogged(calls, sql, token, 'query', tries);
  }

  /** Sends an update that puts `token` into the log of each row that it changes, and tells which those are. */
  private async writeLogged(
    calls: BatchCall[],
    sql: string,
    token: string,
    route: QueryRoute,
    tries?: number,
  ): Promise<boolean[]> {
    const changed = await this.write(sql, route, tries);
    if (changed === 0 || changed === calls.length) return calls.map(() => changed > 0);
    return this.whichMatch(calls, `${hasKeyOf(calls)} and locate(${token}, write_log) > 0`);
  }

  private async whichMatch(calls: BatchCall[], condition: string): Promise<boolean[]> {
    const sql = `select record_key from ${this.byKey} where ${condition}`;
    const rows = await this.runner.run<RawRow<'record_key'>>(sql, [], 'urgentQuery');
    const keys = new Set(rows.map((row) => textOf(row.record_key)));
    return calls.map(({ key }) => keys.has(key));
  }

  private write(sql: string, route: QueryRoute, tries?: number): Promise<number> {
    return countWritten(this.runner, sql, route, tries);
  }
}

/** Sends a write, and resolves to the number of its rows. */
export async function countWritten(
  runner: StatementRunner,
  sql: string,
  route?: QueryRoute,
  tries?: number,
): Promise<number> {
  return (await runner.run<WriteResult>(sql, [], route, tries))[0]!.affectedRows;
}

/** The fence against a former owner. A completed record has an empty owner, which is nobody's. */
export function isOwnedBy(calls: OwnedCall[]): string {
  const owner = forEachKey(calls, (call) => (call.owner === '' ? 'null' : bytes(call.owner)));
  return `${hasKeyOf(calls)} and r.owner = ${owner} and ${IS_LIVE}`;
}

export function hasKeyOf(calls: BatchCall[]): string {
  return `r.record_key in (${calls.map(({ key }) => bytes(key)).join()})`;
}

/** An expression that gives each row the value of its own call. */
export function forEachKey<Call extends BatchCall>(calls: Call[], valueOf: (call: Call) => string): string {
  if (calls.length === 1) return valueOf(calls[0]!);
  return `case r.record_key ${calls.map((call) => `when ${bytes(call.key)} then ${valueOf(call)}`).join(' ')} end`;
}

/** MySQL assigns from left to right, so `is_released` is changed only after it has been read. */
function renewal({ lease, ttl }: Lock): string {
  const times = `
    seal = null, locked_until = if(is_released, locked_until, ${fromNow(lease)}),
    expires_at = if(is_released, expires_at, ${fromNow(lease + ttl)})`;
  return lease > 0 ? times : `${times}, is_released = true, ${NO_PLAN}`;
}

/** A key is listed under its prefix if it reads `<prefix>::<id>`, where the id has no colon. */
function prefixOf(key: string): string {
  const end = key.lastIndexOf(':') - 1;
  return key[end] === ':' ? bytes(key.slice(0, end)) : 'null';
}
