// The SQL of release 0.1.0, unchanged, for the tests that run it beside today's on one table.
export const SWEEP_SIZE = 1000;

/** `now()` stands still for the length of a transaction. */
const NOW = 'statement_timestamp()';

const after = (milliseconds: string): string => `${NOW} + (${milliseconds}) * interval '1 millisecond'`;

/** The advisory lock by which an owner's open transactions are found. It ends with the transaction. */
const tag = (owner: string): string => `hashtextextended(${owner}, 0)`;

export type Statements = Record<
  | 'check'
  | 'create'
  | 'claim'
  | 'read'
  | 'extend'
  | 'finish'
  | 'remove'
  | 'evict'
  | 'takeOver'
  | 'owns'
  | 'enter'
  | 'leave'
  | 'sweep',
  string
>;

/** Every statement stands alone, with no session state, and is a `select`, whose rows all ORMs return alike. */
export function statementsFor(tableName: string): Statements {
  if (!/^([a-z_]\w{0,62}\.)?[a-z_]\w{0,51}$/i.test(tableName)) {
    throw new TypeError('PostgresLockService: the "table" option must be a plain name, such as billing.idempotency.');
  }
  const table = tableName.replace(/\w+/g, '"$&"');
  const index = `"${tableName.split('.').at(-1)}_expires_at"`;
  const isLive = `r.expires_at > ${NOW}`;
  const record = `r.key, r.owner, r.data, r.locked_until > ${NOW} as locked`;
  const relock = `locked_until = ${after('$3::float8')}, expires_at = ${after('$3::float8 + $4::float8')}`;
  const extend = (condition: string): string => `
    with changed as (
      update ${table} r set ${relock}, data = case $5::text when '' then data else data || $5::text end
      where key = $1 and owner = $2 and ${isLive} and ${condition} returning 1
    )`;

  return {
    check: `select to_regclass('${table}') is not null as present, current_setting('server_encoding') as encoding`,

    create: `
      do $$ begin
        perform pg_advisory_xact_lock(${tag(`'${table}'`)});
        create table if not exists ${table} (
          key text collate "C" primary key,
          owner text not null,
          data text not null,
          locked_until timestamptz not null,
          expires_at timestamptz not null
        );
        create index if not exists ${index} on ${table} (expires_at);
      end $$`,

    // Reads first, so that a replay writes nothing and waits for no row lock. Inserts in order, against deadlocks.
    claim: `
      with found as (
        select ${record} from ${table} r where key = any($1::text[]) and ${isLive}
      ), created as (
        insert into ${table} as r (key, owner, data, locked_until, expires_at)
        select distinct on (key) key, owner, data, ${after('lease')}, ${after('lease + ttl')}
        from unnest($1::text[], $2::text[], $3::text[], $4::float8[], $5::float8[]) as wanted (key, owner, data, lease, ttl)
        where key not in (select key from found)
        order by key
        on conflict (key) do update
        set owner = excluded.owner, data = excluded.data, locked_until = excluded.locked_until, expires_at = excluded.expires_at
        where not ${isLive}
        returning key, owner
      )
      select * from found union all select key, owner, null, true from created`,

    read: `select ${record} from ${table} r where key = any($1::text[]) and ${isLive}`,

    // Renewals may share one connection, so one that meets a locked row makes way for the others and is tried again.
    extend: `${extend(`(select set_config('lock_timeout', '50', true)) is not null`)} select 1 from changed`,

    finish: `
      with changed as (
        update ${table} r set owner = '', data = done.data, locked_until = '-infinity', expires_at = ${after('done.ttl')}
        from unnest($1::text[], $2::text[], $3::text[], $4::float8[]) with ordinality as done (key, owner, data, ttl, place)
        where r.key = any($1::text[]) and r.key = done.key and r.owner = done.owner and ${isLive}
        returning done.place
      )
      select place::int from changed`,

    remove: `
      with changed as (delete from ${table} r where key = $1 and owner = $2 and ${isLive} returning 1)
      select 1 from changed`,

    // A frozen owner's open transaction can never commit, but its locks would block the successor.
    evict: `
      select pg_terminate_backend(l.pid) from ${table} r join pg_locks l
      on l.locktype = 'advisory' and (l.classid::int8 << 32 | l.objid::int8) = ${tag('r.owner')}
      where r.key = $1 and r.data = $2 and r.locked_until <= ${NOW}`,

    takeOver: `
      with changed as (
        update ${table} r set owner = $2, ${relock}, data = $5
        where key = $1 and data = $6 and locked_until <= ${NOW} and ${isLive} returning 1
      )
      select 1 from changed`,

    owns: `select 1 from ${table} where key = $1 and owner = $2 and locked_until > ${NOW}`,

    enter: `
      select pg_advisory_xact_lock_shared(${tag('owner')})::text from ${table}
      where key = $1 and owner = $2 and locked_until > ${NOW}`,

    // From here to the commit the record's row is locked, so the server gives up on a client that goes silent.
    leave: `${extend('true')} select set_config('idle_in_transaction_session_timeout', $6, true) from changed`,

    sweep: `
      with changed as (
        delete from ${table} where key = any(array(
          select key from ${table} r where r.expires_at <= ${NOW} order by expires_at limit ${SWEEP_SIZE} for update skip locked
        )) returning 1
      )
      select count(*)::int as count from changed`,
  };
}
