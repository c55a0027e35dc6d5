import { BatchQueue } from '../../sql/batch-queue.js';
import type { StatementRunner } from '../../sql/statement-runner.js';
import type { RawRow } from '../adapters/mysql-driver.js';
import type { Tables } from '../schema/schema.js';
import { bytes, IS_LOCKED, textOf } from './literals.js';
import { ENTRY_COLUMNS } from './record-entries.js';
import { countWritten, forEachKey, isOwnedBy, type OwnedCall } from './record-rows.js';

interface ReservationCall extends OwnedCall {
  /** The literal of the row's place among the record's entries. */
  readonly place: string;
  /** Leads a successor to the transaction's session. */
  readonly label: string;
}

/** Each call resolves to whether its row has been reserved. */
export type Reservations = BatchQueue<ReservationCall, boolean>;

/**
 * Reserves the rows that transactions will fill. A row is committed on another connection than its transaction's, so
 * that a successor can see it. The lock on the record makes a takeover's seal come either before the statement, which
 * then reserves nothing, or after its commit.
 */
export function reservationsIn(runner: StatementRunner, { records, entries }: Tables): Reservations {
  async function send(calls: ReservationCall[], tries?: number): Promise<boolean[]> {
    const places = forEachKey(calls, ({ place }) => place);
    const labels = forEachKey(calls, ({ label }) => bytes(label));
    const sql = `
      insert into ${entries} ${ENTRY_COLUMNS}
      select r.record_key, ${places}, 0, r.series, length(r.data), null, ${labels} from ${records} r force index (primary)
      where ${isOwnedBy(calls)} and ${IS_LOCKED} and r.seal is null lock in share mode`;
    const reserved = await countWritten(runner, sql, 'urgentQuery', tries);
    if (reserved === 0 || reserved === calls.length) return calls.map(() => reserved > 0);
    return whichAreReserved(calls);
  }

  /** MySQL only counts the rows that a statement has written. */
  async function whichAreReserved(calls: ReservationCall[]): Promise<boolean[]> {
    const wanted = calls.map(({ key, place }) => `(record_key = ${bytes(key)} and place = ${place})`);
    const sql = `select record_key from ${entries} where ${wanted.join(' or ')}`;
    const rows = await runner.run<RawRow<'record_key'>>(sql, [], 'urgentQuery');
    const keys = new Set(rows.map((row) => textOf(row.record_key)));
    return calls.map(({ key }) => keys.has(key));
  }

  return new BatchQueue(runner, { send, takesKeysOnce: true, maxCharacters: Infinity });
}
