import { HEAD_LENGTH } from '../../../core/store/lock.service.js';
import { SWEEP_SIZE } from '../../sql/sweeper.js';
import type { Names } from '../schema/names.js';
import {
  COUNTS_CHARACTERS,
  EXPIRY,
  IS_LIVE,
  IS_LOCKED,
  isLabelLock,
  LEASE_END,
  NOW,
  RENEW,
  RENEW_OR_END,
  TEXT_FOR_OWNER,
  WRITE_SETTINGS,
} from './sql-fragments.js';

/** Each append rewrites the row. Past PostgreSQL's default page of 8 kB, entries become rows of their own. */
const FITS_IN_ROW = `entry_count = 0 and octet_length(data) + octet_length(${TEXT_FOR_OWNER}) <= 8192`;

/** A new owner starts with no rows in the entries table, a lease that can be renewed, and no plan. */
const FRESH_OWNER = 'entry_count = 0, is_released = false, planned_for = null';

export type Statements = Record<
  | 'insert'
  | 'insertOverExpired'
  | 'peek'
  | 'read'
  | 'extend'
  | 'append'
  | 'addEntry'
  | 'reserve'
  | 'finish'
  | 'remove'
  | 'takeOverShort'
  | 'evict'
  | 'takeOver'
  | 'ping'
  | 'dropEntries'
  | 'sweepEntries'
  | 'sweepRecords',
  string
>;

/**
 * The statements that read and write records. A record's data is the `data` of its row, followed by its owner's first
 * `entry_count` rows in the entries table. A completed record has an empty owner.
 *
 * Every statement stands alone, with no session state, so that it works behind a pooler. Each is a `select` or an
 * `insert`, whose rows all ORMs return alike, which is why an update is wrapped in `with changed`.
 *
 * `insert`, `append` and `finish` are also the bodies of the functions in `schema/functions.ts`. A change to one of
 * them, or to a fragment that they use, needs a new name for that function.
 */
export function statementsFor({ records, entries }: Names): Statements {
  // Takes the keys as `$1`, their owners as `$2` and their data as `$5`. It keeps one call for each key, and inserts
  // the keys in order, so that two batches cannot deadlock.
  const insert = `
    insert into ${records} as r (key, owner, data, locked_until, expires_at)
    select distinct on (key) *, ${LEASE_END}, ${EXPIRY}
    from unnest($1::text[], $2::text[], $5::text[]) as wanted (key, owner, data)
    where ${WRITE_SETTINGS} order by key`;
  const ownEntries = `${entries} e where e.key = r.key and e.owner = r.owner collate "C" and e.place <= r.entry_count`;
  const joined = `coalesce(string_agg(e.data, '' order by e.place), '')`;
  // Deletes the entries whose record is gone, or has another owner now.
  const deleteOrphans = (filter: string, limit: number | 'all'): string => `
    with changed as (
      delete from ${entries} where ctid = any(array(
        select ctid from ${entries} e
        where ${filter} and not exists (select from ${records} r where r.key = e.key and r.owner = e.owner collate "C")
        limit ${limit} for update skip locked
      )) returning 1
    )
    select count(*)::int as count from changed`;

  const addEntryOfChanged = (data: string): string => `
    insert into ${entries} (key, owner, place, data) select key, owner, entry_count, ${data} from changed
    on conflict (key, owner, place) do update set data = excluded.data`;
  return {
    // Writes nothing for a key that has a row, but waits for a transaction that has changed that row.
    insert: `${insert} on conflict (key) do nothing returning key, owner`,

    // Also replaces a record that has expired, and that the sweeper has not deleted yet.
    insertOverExpired: `${insert}
      on conflict (key) do update
      set owner = excluded.owner, data = excluded.data, locked_until = excluded.locked_until,
        expires_at = excluded.expires_at, claimed_at = default, ${FRESH_OWNER}
      where not ${IS_LIVE}
      returning key, owner`,

    // Gives only the head of a locked record, which may be long, and leaves the entries table alone.
    peek: `
      select key, owner, ${IS_LOCKED} as locked, entry_count > 0 as "hasEntries",
        case when ${IS_LOCKED} and ${COUNTS_CHARACTERS} then substr(data, 1, ${HEAD_LENGTH}) else data end as data
      from ${records} r where key = any($1::text[]) and ${IS_LIVE}`,

    // Gives each record whole, with its rows in the entries table.
    read: `
      select key, owner, ${IS_LOCKED} as locked, data || (select ${joined} from ${ownEntries}) as data
      from ${records} r where key = any($1::text[]) and ${IS_LIVE}`,

    // Renews or ends leases, and appends their entries. It leaves out a record whose entry has to go to the entries
    // table.
    extend: `
      with changed as (
        update ${records} r set ${RENEW_OR_END}, data = case ${TEXT_FOR_OWNER} when '' then data else data || ${TEXT_FOR_OWNER} end
        where key = any($1::text[]) and ${IS_LIVE} and ${WRITE_SETTINGS} and (${TEXT_FOR_OWNER} = '' or ${FITS_IN_ROW})
        returning key
      )
      select key from changed`,

    // Does what `extend` does for a step, which always has an entry and ends no lease.
    append: `
      with changed as (
        update ${records} r set ${RENEW}, data = data || ${TEXT_FOR_OWNER}
        where key = any($1::text[]) and ${IS_LIVE} and ${WRITE_SETTINGS} and ${FITS_IN_ROW}
        returning key
      )
      select key from changed`,

    // Renews or ends the lease, and puts the entry `$6` into the entries table.
    addEntry: `
      with changed as (
        update ${records} r set ${RENEW_OR_END}, entry_count = entry_count + 1
        where key = $1 and owner = $2 and ${IS_LIVE} and ${WRITE_SETTINGS}
        returning key, owner, entry_count
      ), added as (${addEntryOfChanged('$6::text')})
      select key from changed`,

    // Renews the leases that still run, and adds an empty entry to each record, for a transaction to fill.
    reserve: `
      with changed as (
        update ${records} r set ${RENEW}, entry_count = entry_count + 1
        where key = any($1::text[]) and ${TEXT_FOR_OWNER} is not null and ${IS_LIVE} and ${IS_LOCKED}
          and ${WRITE_SETTINGS}
        returning key, owner, entry_count, locked_until, expires_at
      ), added as (${addEntryOfChanged('null')})
      select key, entry_count::text as place, extract(epoch from locked_until)::text as "lockedUntil",
        extract(epoch from expires_at)::text as "expiresAt"
      from changed`,

    // Completes each record that still has its caller's owner, and keeps it for the ttl `$3`.
    finish: `
      with changed as (
        update ${records} r
        set owner = '', data = ${TEXT_FOR_OWNER}, locked_until = '-infinity', expires_at = ${NOW} + $3::interval
        where key = any($1::text[]) and ${TEXT_FOR_OWNER} is not null and ${IS_LIVE} and ${WRITE_SETTINGS}
        returning key, entry_count > 0 as "hasEntries"
      )
      select * from changed`,

    remove: `
      with changed as (
        delete from ${records} r
        where key = any($1::text[]) and ${TEXT_FOR_OWNER} is not null and ${IS_LIVE} and ${WRITE_SETTINGS}
        returning key, entry_count > 0 as "hasEntries"
      )
      select * from changed`,

    // Takes over the records whose lease has ended and whose data is still what the caller has seen, `$6`. It serves
    // only a record that is all in its row. Such an owner has opened no transaction, since each reserves an entry
    // first.
    takeOverShort: `
      with changed as (
        update ${records} r
        set owner = t.owner, data = t.data, ${FRESH_OWNER}, locked_until = ${LEASE_END}, expires_at = ${EXPIRY}
        from unnest($1::text[], $2::text[], $5::text[], $6::text[]) as t (key, owner, data, seen)
        where r.key = any($1::text[]) and r.key = t.key and r.data = t.seen and r.entry_count = 0
          and not ${IS_LOCKED} and ${IS_LIVE} and ${WRITE_SETTINGS}
        returning r.key
      )
      select key from changed`,

    // Ends the sessions of an owner whose lease has run out. A frozen owner's open transaction must not commit, and its
    // locks would block the successor.
    evict: `
      select pg_terminate_backend(l.pid) from ${records} r join pg_locks l on ${isLabelLock('r.owner')}
      where r.key = $1 and not ${IS_LOCKED}`,

    // Takes over one record that has rows in the entries table, if its whole data is still `$6`. Locking the entries
    // waits for a transaction that is filling one, and then reads what it wrote. An entry that is added meanwhile
    // changes `entry_count`. Deleting the reserved rows keeps all other transactions from committing.
    takeOver: `
      with before as (
        select owner, entry_count, (
          select ${joined} from (select place, data from ${ownEntries} order by place for update) e
        ) as entries
        from ${records} r where key = $1 and not ${IS_LOCKED} and ${IS_LIVE} and ${WRITE_SETTINGS}
      ), changed as (
        update ${records} r
        set owner = $2, data = $5, ${FRESH_OWNER},
          locked_until = ${LEASE_END}, expires_at = ${EXPIRY}
        from before
        where key = $1 and r.owner = before.owner and r.entry_count = before.entry_count
          and r.data || before.entries = $6 and not ${IS_LOCKED}
        returning 1
      ), dropped as (
        delete from ${entries} where key = $1 and exists (select from changed)
      )
      select 1 from changed`,

    // Writes nothing, but a read-only server refuses it.
    ping: `with changed as (delete from ${records} where false) select 1`,

    dropEntries: deleteOrphans('key = any($1::text[])', 'all'),

    sweepEntries: deleteOrphans('true', SWEEP_SIZE),

    sweepRecords: `
      with changed as (
        delete from ${records} where key = any(array(
          select key from ${records} where expires_at <= ${NOW} order by expires_at limit ${SWEEP_SIZE} for update skip locked
        )) returning 1
      )
      select count(*)::int as count from changed`,
  };
}
