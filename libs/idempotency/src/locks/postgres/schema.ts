/** The quoted names of what the store keeps in the database. An index is always in its table's schema. */
export interface Names {
  records: string;
  entries: string;
  expiryIndex: string;
  unfinishedIndex: string;
  qualifiedUnfinishedIndex: string;
}

/** What the statement `inspect` finds. */
export interface SchemaState {
  encoding: string;
  hasRecords: boolean;
  hasColumns: boolean;
  hasEntries: boolean;
  index: 'valid' | 'invalid' | 'missing';
  /** An index is being built on the table, or it is being vacuumed. */
  isBusy: boolean;
}

/** The columns that the table of 0.1.0 lacks. Adding them rewrites no row, and their defaults serve its inserts. */
const ADDED_COLUMNS = {
  claimed_at: 'timestamptz not null default now()',
  entry_count: 'integer not null default 0',
  is_released: 'boolean not null default false',
};

export function namesOf(table: string): Names {
  if (!/^([a-z_]\w{0,62}\.)?[a-z_]\w{0,51}$/i.test(table)) {
    throw new TypeError('PostgresLockService: the "table" option must be a plain name, such as billing.idempotency.');
  }
  const quote = (name: string): string => name.replace(/\w+/g, '"$&"');
  const bare = table.split('.').at(-1);
  return {
    records: quote(table),
    entries: quote(`${table}_entries`),
    expiryIndex: quote(`${bare}_expires_at`),
    unfinishedIndex: quote(`${bare}_unfinished`),
    qualifiedUnfinishedIndex: quote(`${table}_unfinished`),
  };
}

export function inspect({ records, entries, qualifiedUnfinishedIndex }: Names): string {
  const columns = Object.keys(ADDED_COLUMNS);
  return `
    select current_setting('server_encoding') as encoding,
      to_regclass('${records}') is not null as "hasRecords",
      to_regclass('${entries}') is not null as "hasEntries",
      (select count(*) = ${columns.length} from pg_attribute
        where attrelid = to_regclass('${records}') and attname = any('{${columns.join()}}')) as "hasColumns",
      coalesce((select case when indisvalid then 'valid' else 'invalid' end from pg_index
        where indexrelid = to_regclass('${qualifiedUnfinishedIndex}')), 'missing') as index,
      exists(select from pg_locks l join pg_database d on d.oid = l.database and d.datname = current_database()
        where l.relation = to_regclass('${records}') and l.mode = 'ShareUpdateExclusiveLock') as "isBusy"`;
}

/** The statements without which the store cannot work. Each takes a moment, whatever the table's size. */
export function missingTables(names: Names, state: SchemaState): string[] {
  const { records, entries } = names;
  const columns = Object.entries(ADDED_COLUMNS).map(([name, type]) => `add column if not exists ${name} ${type}`);
  const steps: [isDone: boolean, statement: string][] = [
    [
      state.hasRecords,
      `create table if not exists ${records} (key text collate "C" primary key, owner text not null, ` +
        `data text not null, locked_until timestamptz not null, expires_at timestamptz not null)`,
    ],
    [
      state.hasEntries,
      `create table if not exists ${entries} (key text collate "C", owner text collate "C", place integer, ` +
        `data text, primary key (key, owner, place))`,
    ],
    [state.hasColumns, `alter table ${records} ${columns.join(', ')}`],
    [state.hasRecords, `create index if not exists ${names.expiryIndex} on ${records} (expires_at)`],
    [state.hasRecords, `create index ${unfinishedIndex(names)}`],
  ];
  return steps.filter(([isDone]) => !isDone).map(([, statement]) => statement);
}

/** The statements that index a table which is in use. They may take long, block no write, and run in no transaction. */
export function missingIndex(names: Names, state: SchemaState): string[] {
  if (!state.hasRecords || state.index === 'valid') return [];
  const create = `create index concurrently ${unfinishedIndex(names)}`;
  const drop = `drop index concurrently if exists ${names.qualifiedUnfinishedIndex}`;
  return state.index === 'invalid' ? [drop, create] : [create];
}

function unfinishedIndex(names: Names): string {
  return `if not exists ${names.unfinishedIndex} on ${names.records} (claimed_at, key) where owner <> ''`;
}
