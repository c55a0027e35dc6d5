import { setTimeout as sleep } from 'node:timers/promises';
import { PostgresLockService } from 'nestjs-idempotent';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { examplesIn } from '../support/docs.js';
import { statementsFor } from '../support/postgres-0.1.0.js';
import { pgPool, uniqueName, urls } from '../support/stores.js';

const LONG = 600_000;
const BIG = 'x'.repeat(10_000);
const lock = (owner, changes = {}) => ({ owner, lease: LONG, ttl: LONG, ...changes });
const eventually = (check) => vi.waitFor(check, { timeout: 25_000, interval: 50 });

/** The table of 0.1.0, and an instance of 0.1.0 that works on it. */
async function start() {
  const [pool, table] = [pgPool(), uniqueName()];
  const sql = statementsFor(table);
  const rows = async (text, ...parameters) => (await pool.query(text, parameters)).rows;
  const changes = async (text, ...parameters) => (await rows(text, ...parameters)).length > 0;
  await rows(sql.create);
  const old = {
    claim: async (key, owner, data, lease = LONG, ttl = LONG) =>
      (await rows(sql.claim, [key], [owner], [data], [lease], [ttl]))[0].data ?? undefined,
    extend: (key, owner, entry, lease = LONG) => changes(sql.extend, key, owner, lease, LONG, entry),
    finish: (key, owner, data) => changes(sql.finish, [key], [owner], [data], [LONG]),
    remove: (key, owner) => changes(sql.remove, key, owner),
    takeOver: (key, seen, owner, data) => changes(sql.takeOver, key, owner, LONG, LONG, data, seen),
    sweep: () => rows(sql.sweep),
  };
  function create(options = {}, own = pgPool()) {
    const store = new PostgresLockService(own, { table, ...options });
    onTestFinished(() => store.close());
    return store;
  }
  async function open(options = {}, own = pgPool()) {
    const store = create(options, own);
    await store.open();
    return store;
  }
  async function inTransaction(text) {
    const client = await pool.connect();
    onTestFinished(() => client.release(true));
    await client.query(text);
    return () => client.query('commit');
  }
  const index = async () =>
    (await rows('select indisvalid from pg_index where indexrelid = to_regclass($1)', `${table}_unfinished`))[0]
      ?.indisvalid;
  const entries = async () => (await rows(`select from ${table}_entries`)).length;
  return { table, rows, old, create, open, inTransaction, index, entries };
}

const listed = async (store) => (await store.listUnfinished({ prefix: 'p', limit: 10 })).map(({ key }) => key);

describe.skipIf(!urls.postgres)('the upgrade of the table of 0.1.0', () => {
  for (const name of ['postgres', 'pgbouncer']) {
    it.skipIf(!urls[name])(`is done by several instances at once, through ${name}`, async () => {
      const { old, open, index } = await start();
      await old.claim('p::before', 'a', 'one', 0, 5000_000);
      await old.claim('p::done', 'a', 'one');
      await old.finish('p::done', 'a', 'answer');
      const [store] = await Promise.all([1, 2, 3, 4].map(() => open({}, pgPool(urls[name]))));
      await old.claim('p::after', 'b', 'two');
      expect(await store.listUnfinished({ prefix: 'p', limit: 10 })).toMatchObject([
        { key: 'p::before', owner: 'a', ttl: 5000_000 },
        { key: 'p::after', owner: 'b', ttl: LONG, idleFor: 0 },
      ]);
      expect(await store.read('p::done')).toEqual({ owner: '', locked: false, data: 'answer' });
      await eventually(async () => expect(await index()).toBe(true));
    });
  }

  it('is done too if 0.1.0 creates the table during the boot', async () => {
    const { table, rows, create, inTransaction } = await start();
    await rows(`drop table ${table}`);
    const commit = await inTransaction(`begin; ${statementsFor(table).create}`);
    const store = create();
    const opening = store.open();
    const waiting = `select from pg_stat_activity where wait_event = 'advisory' and query like $1`;
    await eventually(async () => expect(await rows(waiting, `%${table}%`)).toHaveLength(1));
    await commit();
    await opening;
    expect(await listed(store)).toEqual([]);
  });

  it('lets 0.1.0 write while it waits for an open transaction', async () => {
    const { table, old, create, inTransaction } = await start();
    const commit = await inTransaction(`begin; select from ${table}`);
    const store = create();
    const opened = vi.fn();
    const opening = store.open().then(opened);
    for (const key of ['p::a', 'p::b', 'p::c']) {
      await sleep(100);
      expect(await old.claim(key, 'a', 'one')).toBeUndefined();
    }
    expect(opened).not.toHaveBeenCalled();
    await commit();
    await opening;
    expect(await listed(store)).toEqual(['p::a', 'p::b', 'p::c']);
  });

  it("serves with a pool of one while the index takes longer than the pool's time limit", async () => {
    const { open, inTransaction, index } = await start();
    const commit = await inTransaction('begin isolation level repeatable read; select 1');
    const store = await open({}, pgPool(urls.postgres, { max: 1, statement_timeout: 2000 }));
    await eventually(async () => expect(await index()).toBe(false));
    await store.claim('p::a', lock('a'), 'one');
    expect([await listed(store), await index()]).toEqual([['p::a'], false]);
    await commit();
    await eventually(async () => expect(await index()).toBe(true));
  });

  it('repairs an index whose build was cut off', async () => {
    const { table, rows, open, inTransaction, index } = await start();
    const commit = await inTransaction('begin isolation level repeatable read; select 1');
    const crashed = await open();
    await eventually(async () => expect(await index()).toBe(false));
    await crashed.close();
    await rows('select pg_terminate_backend(pid, 5000) from pg_stat_activity where query like $1', `create%${table}%`);
    await commit();
    expect(await index()).toBe(false);
    await open();
    await eventually(async () => expect(await index()).toBe(true));
  });

  it('can be done with the SQL from the docs', async () => {
    const { table, rows, open } = await start();
    for (const block of examplesIn('docs/postgresql.md', 'sql').slice(1)) {
      await rows(block.replaceAll('idempotency_records', table));
    }
    expect(await listed(await open({ createTable: false }))).toEqual([]);
  });

  it.each([
    ['with createTable off', '"createTable" is off'],
    ['to a role that may not do it', 'this role may not change it'],
  ])('is left, %s, to the SQL that the boot names', async (way, reason) => {
    const { table, rows, open, index } = await start();
    await rows(`create role ${table}; grant select, insert, update, delete on ${table} to ${table}`);
    const boot = () =>
      way.includes('role')
        ? open({}, pgPool(urls.postgres, { options: `-c role=${table}` }))
        : open({ createTable: false });
    const { message } = await boot().catch((error) => error);
    const [first, ...statements] = message.split('\n');
    expect(first).toContain(reason);
    expect(statements.map((statement) => statement.split(' if ')[0])).toEqual([
      'create table',
      `alter table "${table}" add column`,
      'create index concurrently',
    ]);
    for (const statement of statements) await rows(statement);
    await rows(`grant select, insert, update, delete on ${table}_entries to ${table}`);
    expect([await listed(await boot()), await index()]).toEqual([[], true]);
  });
});

describe.skipIf(!urls.postgres)('0.1.0 on the same table', () => {
  /** A record whose owner has given it up, with one step in its row and one in the entries table. */
  async function withLongRecord(ttl = LONG, sweepInterval = 50) {
    const context = await start();
    const store = await context.open({ sweepInterval });
    await store.claim('p::k', lock('new'), 'head');
    await store.extend('p::k', lock('new'), BIG);
    expect(await context.entries()).toBe(1);
    await store.extend('p::k', lock('new', { lease: 0, ttl }), '');
    await sleep(5);
    return { ...context, store };
  }

  it('claims over an expired record and inherits none of its steps', async () => {
    const { old, store, entries } = await withLongRecord(1, LONG);
    expect(await old.claim('p::k', 'old', 'fresh')).toBeUndefined();
    await old.extend('p::k', 'old', '+step', 0);
    expect([await store.peek('p::k'), await listed(store)]).toEqual([
      { owner: 'old', locked: false, data: 'fresh+step' },
      ['p::k'],
    ]);
    expect(await store.takeOver('p::k', 'fresh+step', lock('next'), 'resumed')).toBe(true);
    await store.extend('p::k', lock('next'), '!');
    expect([await store.read('p::k'), await entries()]).toEqual([{ owner: 'next', locked: true, data: 'resumed!' }, 0]);
  });

  it.each([
    ['resolves', (old) => old.finish('p::k', 'old', 'answer'), { owner: '', locked: false, data: 'answer' }],
    ['releases', (old) => old.remove('p::k', 'old'), undefined],
  ])('%s a record, and nothing of it is left', async (_, change, expected) => {
    const { old, store, entries } = await withLongRecord();
    expect([await old.takeOver('p::k', 'head', 'old', 'head'), await change(old)]).toEqual([true, true]);
    expect([await store.extend('p::k', lock('new'), BIG), await store.read('p::k')]).toEqual([false, expected]);
    expect(await listed(store)).toEqual([]);
    await eventually(async () => expect(await entries()).toBe(0));
  });

  it('sweeps a record, and its entries follow', async () => {
    const { table, rows, old, store, entries } = await withLongRecord(1, 1000);
    await old.sweep();
    expect([await rows(`select from ${table}`), await listed(store)]).toEqual([[], []]);
    await eventually(async () => expect(await entries()).toBe(0));
  });

  it('sees the whole data of a takeover, and is fenced off by it', async () => {
    const { old, open } = await start();
    await old.claim('p::k', 'old', 'one', 0);
    const store = await open();
    expect(await store.takeOver('p::k', 'one', lock('new'), `${BIG}marker`)).toBe(true);
    await store.extend('p::k', lock('new', { lease: 0 }), '!');
    expect(await old.claim('p::k', 'other', 'x')).toBe(`${BIG}marker`);
    expect([await old.extend('p::k', 'old', 'x'), await old.takeOver('p::k', 'one', 'other', 'x')]).toEqual([
      false,
      false,
    ]);
  });
});
