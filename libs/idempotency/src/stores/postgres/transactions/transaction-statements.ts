import type { Names } from '../schema/names.js';
import { COMMIT_SYNCHRONOUSLY, isLabelLock, NOW, takeLabelLock, WRITE_SETTINGS } from '../statements/sql-fragments.js';

export type TransactionStatements = Record<
  | 'owns'
  | 'enter'
  | 'enterUnfenced'
  | 'switchSettings'
  | 'leaveAtOnce'
  | 'leave'
  | 'leaveUnfenced'
  | 'hasCommitted'
  | 'status'
  | 'isWorking'
  | 'end',
  string
>;

const SETTINGS = `current_setting('role') as role, current_setting('search_path') as "searchPath"`;

/** Sets both until the transaction ends. The value is of no use, and is one column since the client pays for each. */
const applySettings = (role: string, searchPath: string): string =>
  `set_config('role', ${role}::text, true) || set_config('search_path', ${searchPath}::text, true)`;

const isBefore = (seconds: string): string => `extract(epoch from ${NOW}) < ${seconds}::text::numeric`;

/**
 * The statements of an app's transaction. A fenced transaction commits only while its record has the same owner. An
 * unfenced one belongs to no record.
 *
 * A transaction writes only the entry that was reserved for it, and as a rule reads nothing of the store's. So renewals
 * and other steps cause no serialization failure, at any isolation level.
 */
export function transactionStatementsFor({ records, entries }: Names): TransactionStatements {
  // The fence: fills the reserved row `$3` with the entry `$4`. Unless it gives `isPassed`, the transaction must roll
  // back. Unlike an update, an upsert takes no predicate lock. If a takeover has deleted the reserved row, it inserts a
  // null. A claim over an expired record leaves the reserved row, so the fence is shut from that expiry `$7` on, which
  // the core's `MIN_UNFINISHED_TTL` puts a week away. The work's role and search path come back for its deferred triggers.
  const leave = (role: string, searchPath: string): string => `
    insert into ${entries} as e (key, owner, place) values ($1::text, $2::text, $3::text::int)
    on conflict (key, owner, place) do update set data = $4::text where e.data is null
    returning data is not null and ${isBefore('$7')} as "isPassed",
      ${COMMIT_SYNCHRONOUSLY} || ${applySettings(role, searchPath)} as settings`;
  return {
    // Gives a row while the owner `$2` holds the lease of the key `$1`.
    owns: `select 1 from ${records} where key = $1::text and owner = $2::text and locked_until > ${NOW}`,

    // Begins a fenced transaction, whose reservation has renewed the lease until `$3`. It takes two advisory locks as
    // labels: a successor finds the transaction by its owner `$1`, and its own watch by its id `$2`.
    enter: `
      select ${takeLabelLock('$1::text')} || ${takeLabelLock('$2::text')} as labels, ${SETTINGS},
        ${isBefore('$3')} as "isLeased"`,

    enterUnfenced: `select ${takeLabelLock('$1::text')} as "ownTag"`,

    // Sets the role and the search path. Columns are computed from left to right, so it returns those that it replaces.
    switchSettings: `select ${SETTINGS}, ${applySettings('$1', '$2')} as settings`,

    // Takes the work's settings, as `switchSettings` has returned them, as `$5` and `$6`.
    leave: leave('$5', '$6'),

    // Does what `switchSettings` and `leave` do, in one round trip. It takes the store's settings as `$5` and `$6`, and
    // keeps the work's in two settings of its own meanwhile.
    leaveAtOnce: `
      select set_config('idempotency.role', current_setting('role'), true)
          || set_config('idempotency.path', current_setting('search_path'), true) as kept,
        ${applySettings('$5', '$6')} as settings;
      ${leave(`current_setting('idempotency.role')`, `current_setting('idempotency.path')`)}`,

    // This statement fails if the work has caught a database error, after which a commit would silently roll back.
    leaveUnfenced: `select ${COMMIT_SYNCHRONOUSLY} as commit, txid_current()::text as txid`,

    // Tells whether a fenced transaction has committed. `for update` waits for it to end, if it is still open.
    hasCommitted: `
      select data is not null as "isFilled" from ${entries}
      where key = $1 and owner = $2 and place = $3 and ${WRITE_SETTINGS} for update`,

    // Tells what has become of an unfenced transaction.
    status: `select txid_status($1::text::int8) as status`,

    // Gives a row if the transaction `$1` may still reply. The reply of a session that has just become idle may be on
    // its way.
    isWorking: `
      select pid from pg_locks l join pg_stat_activity a using (pid)
      where ${isLabelLock('$1::text')} and (a.state like 'idle%' and a.state_change < ${NOW} - interval '1 second') is not true`,

    // Ends the session of the transaction `$1`, which rolls it back and frees its locks.
    end: `select pg_terminate_backend(pid) from pg_locks l where ${isLabelLock('$1::text')}`,
  };
}
