import { setTimeout as sleep } from 'node:timers/promises';
import { HEAD_LENGTH, poolAdapter, PostgresLockService } from 'nestjs-idempotent';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { gate } from '../../support/app.js';
import { pgPool, uniqueName, urls } from '../../support/stores.js';

const LONG = 600_000;
const BIG = 'x'.repeat(10_000);
const lock = (owner = 'a', changes = {}) => ({ owner, lease: LONG, ttl: LONG, ...changes });
const times = (count, make) => Promise.all<any>(Array.from({ length: count }, (_, index) => make(index)));
const held = { key: 'k', lock: lock() };

/** A store with the record `k`. `intercept` sees each of its statements, and decides when it is sent. */
async function start({ options = '', url = urls.postgres, intercept = (_sql, send) => send() }: any = {}) {
  const [admin, table] = [pgPool(), uniqueName()];
  const adapter = poolAdapter(pgPool(url, { options }));
  const watched = (query) => (sql, parameters) => intercept(sql, () => query(sql, parameters));
  const store = new PostgresLockService(
    {
      ...adapter,
      query: watched(adapter.query),
      urgentQuery: watched(adapter.urgentQuery),
      transaction: (work) => adapter.transaction((db, query) => work(db, watched(query))),
    },
    { table },
  );
  onTestFinished(() => store.close());
  await store.claim('k', lock(), 'one');
  const rows = async (sql) => (await admin.query(sql)).rows;
  const count = async (name) => (await rows(`select from ${name}`)).length;
  return { store, table, admin, rows, count, data: async () => (await store.read('k'))?.data };
}

describe.skipIf(!urls.postgres)('writes on PostgreSQL', () => {
  it('keeps a long record in order, without rewriting its row', async () => {
    const { store, table, rows, data } = await start();
    const entries = Array.from({ length: 200 }, (_, index) => `,${String(index).repeat(index % 2 ? 100 : 1)}`);
    for (const entry of entries) await store.extend('k', lock(), entry);
    const whole = `one${entries.join('')}`;
    expect(await data()).toBe(whole);
    expect((await rows(`select data from ${table}`))[0].data.length).toBeLessThanOrEqual(8192);
    const looks = () => Promise.all([store.peek('k'), store.claim('k', lock('b'), 'x')]);
    expect((await looks()).map((record) => record?.data)).toEqual(Array(2).fill(whole.slice(0, HEAD_LENGTH)));
    await store.extend('k', lock('a', { lease: 0 }), '');
    expect((await looks()).map((record) => record?.data)).toEqual([whole, whole]);
  });

  it.each([
    ['remove', (store) => store.remove('k', 'a'), undefined],
    ['takeOver', (store) => store.takeOver('k', `one${BIG}`, lock('a'), 'two'), 'two'],
  ])('%s deletes the entries of a long record', async (_, change, expected) => {
    const { store, table, count, data } = await start();
    await store.extend('k', lock('a', { lease: 0 }), BIG);
    expect(await store.takeOver('k', 'one', lock('b'), 'x')).toBe(false);
    expect(await change(store)).toBe(true);
    expect(await data()).toEqual(expected);
    expect(await count(`${table}_entries`)).toBe(0);
  });

  it('sweeps the entries of a completed record', async () => {
    const { store, table, count, data } = await start();
    await store.extend('k', lock(), BIG);
    await store.finish('k', 'a', 'two', LONG);
    expect(await data()).toBe('two');
    const sweeping = new PostgresLockService(pgPool(), { table, sweepInterval: 20 });
    onTestFinished(() => sweeping.close());
    await sweeping.open();
    await vi.waitFor(async () => expect(await count(`${table}_entries`)).toBe(0), 10_000);
  });

  it.each(['', '!', BIG])('does not lock a freed record again for a late write (%#)', async (entry) => {
    const { store } = await start();
    await store.extend('k', lock('a', { lease: 0 }), '');
    expect(await store.extend('k', lock(), entry)).toBe(true);
    expect(await store.read('k')).toEqual({ owner: 'a', locked: false, data: `one${entry}` });
    await store.takeOver('k', `one${entry}`, lock('b', { lease: 1 }), 'two');
    await store.extend('k', lock('b'), '');
    await sleep(5);
    expect(await store.read('k')).toEqual({ owner: 'b', locked: true, data: 'two' });
  });

  it('sends the steps of many records as two statements', async () => {
    const intercept = vi.fn((_sql, send) => send());
    const { store } = await start({ intercept });
    await times(100, (index) => store.claim(`k${index}`, lock(`o${index}`), 'one'));
    intercept.mockClear();
    expect(await times(100, (index) => store.extend(`k${index}`, lock(`o${index}`), `+${index}`))).not.toContain(false);
    expect(intercept).toHaveBeenCalledTimes(2);
    expect((await store.read('k42'))?.data).toBe('one+42');
  });

  it('touches no index for a step or a renewal that comes soon after the last', async () => {
    const { store, table, rows } = await start();
    const size = async () =>
      await rows(`select indexrelid::regclass::text, live_items from pg_index,
      bt_page_stats(indexrelid::regclass::text, 1) where indrelid = '${table}'::regclass and pg_relation_size(indexrelid) > 8192`);
    await rows('create extension if not exists pageinspect');
    const before = await size();
    for (const entry of ['+a', '', '+b']) await store.extend('k', lock(), entry);
    expect(before.length).toBe(4);
    expect(await size()).toEqual(before);
  });

  it('gives each claim and renewal of a batch its own lease and ttl', async () => {
    const { store } = await start();
    const locks = [lock('a', { ttl: 1 }), lock('a', { ttl: 3_600_001 }), lock('a', { ttl: 1e13, lease: 1e13 })];
    const ttls = async () => {
      const records = await store.listUnfinished({ prefix: 'p', limit: 3 });
      return Object.fromEntries(records.map(({ key, ttl }) => [key, ttl]));
    };
    await times(3, (index) => store.claim(`p::${index}`, locks[index], 'one'));
    expect(await ttls()).toEqual({ 'p::0': 1, 'p::1': 3_600_001, 'p::2': 1e13 });
    await times(3, (index) => store.extend(`p::${index}`, { ...locks[index], lease: index === 1 ? 0 : 2 * LONG }, ''));
    expect(await ttls()).toEqual({ 'p::0': 1, 'p::1': 3_600_001, 'p::2': 1e13 });
    expect(await times(3, async (index) => (await store.read(`p::${index}`))?.locked)).toEqual([true, false, true]);
  });

  it('keeps 500 entries that are appended to one record at once', async () => {
    const { store, data } = await start();
    const entries = Array.from({ length: 500 }, (_, index) => `,${index}`.padEnd(30));
    expect(await times(500, (index) => store.extend('k', lock(), entries[index]))).not.toContain(false);
    expect((await data())?.split(',').sort()).toEqual(`one${entries.join('')}`.split(',').sort());
  });

  it.each([
    ['extend', (store, key) => store.extend(key, lock(), '!')],
    ['finish', (store, key) => store.finish(key, 'a', 'two', LONG)],
  ])('lets one locked row hold up no other %s of its batch', async (_, write) => {
    const { store, table, admin } = await start();
    await store.claim('other', lock(), 'one');
    const client = await admin.connect();
    onTestFinished(() => client.release(true));
    await client.query(`begin; select from ${table} where key = 'k' for update`);
    const blocked = write(store, 'k');
    expect(await write(store, 'other')).toBe(true);
    await client.query('commit');
    expect(await blocked).toBe(true);
  });

  it.each(["update % set data = 'two'", 'delete from %', 'select from % for update'])(
    'shows claims their record, and creates the others, in three statements after an open: %s',
    async (statement) => {
      // Like an ORM, it hides the server's error code.
      const intercept = vi.fn((_sql, send) => send().catch((cause) => Promise.reject(new Error('failed', { cause }))));
      const { store, table, admin } = await start({ intercept });
      const client = await admin.connect();
      onTestFinished(() => client.release(true));
      await client.query(`begin; ${statement.replace('%', table)}`);
      intercept.mockClear();
      const found = await times(7, (index) => store.claim(index < 5 ? 'k' : `new${index}`, lock(`o${index}`), 'x'));
      expect(found).toEqual([...Array(5).fill({ owner: 'a', locked: true, data: 'one' }), undefined, undefined]);
      expect(intercept.mock.calls.length).toBeLessThanOrEqual(3);
    },
  );

  it.each([
    ['commit', { owner: 'a', locked: true, data: 'one' }],
    ['rollback', undefined],
  ])('lets a claim wait for the %s of a transaction that has inserted its key', async (end, expected) => {
    const intercept = vi.fn((_sql, send) => send());
    const { store, table, admin } = await start({ intercept });
    const client = await admin.connect();
    onTestFinished(() => client.release(true));
    await client.query(`begin; insert into ${table} select 'new', owner, data, locked_until, expires_at from ${table}`);
    intercept.mockClear();
    const claim = store.claim('new', lock('b'), 'x');
    await vi.waitUntil(() => intercept.mock.calls.length > 4, 10_000);
    await client.query(end);
    expect(await claim).toEqual(expected);
  });

  it('gives up on a key that it can neither create nor read', async () => {
    const intercept = vi.fn((_sql, send) => send());
    const { store } = await start({ intercept });
    intercept.mockImplementation((sql, send) => (sql.includes('as locked') ? [] : send()));
    await expect(store.claim('k', lock('b'), 'x')).rejects.toThrow('neither creates a record nor shows one');
  });

  it('writes nothing for a claim that finds a record', async () => {
    const { store, table, rows } = await start();
    const versions = () => rows(`select xmin::text, xmax::text, ctid::text from ${table}`);
    const before = await versions();
    expect((await store.claim('k', lock('b'), 'x'))?.owner).toBe('a');
    expect(await versions()).toEqual(before);
  });

  it('gives an expired key to one of the claims that race for it from several stores', async () => {
    const { store, table, data } = await start();
    await store.extend('k', lock(), BIG);
    await store.extend('k', lock('a', { lease: 0, ttl: 1 }), '');
    await sleep(5);
    const rivals = Array.from({ length: 4 }, () => new PostgresLockService(pgPool(), { table }));
    const found = await times(20, (index) => rivals[index % 4].claim('k', lock(`o${index}`), `by ${index}`));
    const winner = found.indexOf(undefined);
    expect(found.toSpliced(winner, 1)).toEqual(
      Array(19).fill({ owner: `o${winner}`, locked: true, data: `by ${winner}` }),
    );
    expect(await data()).toBe(`by ${winner}`);
  });

  it('fails only the call whose value the server refuses', async () => {
    const { store } = await start();
    const results = await Promise.allSettled([store.claim('bad\0', lock(), 'x'), store.claim('good', lock(), 'x')]);
    expect(results).toMatchObject([{ reason: { code: '22021' } }, { status: 'fulfilled', value: undefined }]);
  });

  it('cuts no character in two in a SQL_ASCII database', async () => {
    const name = uniqueName();
    await pgPool().query(`create database ${name} encoding 'SQL_ASCII' template template0`);
    const { store } = await start({ url: new URL(name, urls.postgres).href });
    await store.extend('k', lock(), 'é'.repeat(100));
    expect((await store.peek('k'))?.data).toBe(`one${'é'.repeat(100)}`);
  });

  it('does not wait for a statement that gets no reply', async () => {
    const intercept = vi.fn((_sql, send) => send());
    const { store } = await start({ intercept });
    const { pass, reached } = gate();
    intercept.mockImplementationOnce(() => pass().then(() => []));
    void store.extend('k', lock(), '');
    await reached;
    expect(await store.extend('k', lock(), '!')).toBe(true);
  });

  it.each([
    ['off', 'on'],
    ['remote_apply', 'remote_apply'],
  ])('commits, where synchronous_commit is %s, with %s', async (setting, expected) => {
    const { store, table, rows } = await start({ options: `-c synchronous_commit=${setting}` });
    const atCommit = (name) => `create constraint trigger note after insert or update or delete on ${name}
      initially deferred for each row execute function ${table}_note();`;
    await rows(`
      create table ${table}_seen (setting text);
      create function ${table}_note() returns trigger language plpgsql as
        $$ begin insert into ${table}_seen values (current_setting('synchronous_commit')); return null; end $$;
      ${atCommit(table)} ${atCommit(`${table}_entries`)}`);
    const writes = [
      () => store.claim('new', lock(), 'one'),
      () => store.extend('new', lock('a', { lease: 0 }), '!'),
      () => store.takeOver('new', 'one!', lock('b'), 'two'),
      () => store.finish('new', 'b', 'done', LONG),
      () => store.remove('k', 'a'),
      () => store.claim('k', lock(), 'one'),
      () => store.extend('k', lock(), BIG),
      () => store.transaction(async () => '!', held),
    ];
    for (const write of writes) {
      await write();
      const seen = await rows(`delete from ${table}_seen returning setting`);
      expect(new Set(seen.map((row) => row.setting))).toEqual(new Set([expected]));
    }
  });
});

describe.skipIf(!urls.postgres)('a transaction on PostgreSQL', () => {
  const levelOf = async (db) => (await db.query('show transaction_isolation')).rows[0].transaction_isolation;

  it.each([
    ['repeatable read', ''],
    ['serializable', ''],
    ['read committed', '-c default_transaction_isolation=serializable'],
    [undefined, '-c default_transaction_isolation=serializable'],
  ] as const)('at %s (%s) commits beside renewals, steps and other transactions', async (isolation, options) => {
    const { store, table, rows, data } = await start({ options });
    await rows(`analyze ${table}, ${table}_entries`);
    const gates = [gate(), gate(), gate()];
    const work = (index) => async (db) => {
      expect(await levelOf(db)).toBe(isolation ?? 'serializable');
      await gates[index].pass();
      return `,t${index}`;
    };
    const committed = times(3, (index) => store.transaction(work(index), held, isolation));
    await times(3, (index) => gates[index].reached);
    for (const entry of ['', ',step']) await store.extend('k', lock(), entry);
    expect(await data()).toBe('one,step');
    for (const { open } of gates) open();
    expect(await committed).toEqual([true, true, true]);
    expect((await data())?.split(',').sort()).toEqual(['one', 'step', 't0', 't1', 't2']);
  });

  it('names the cause, and runs no work, where the adapter gives booleans as text', async () => {
    const asText = (row) => ('isLeased' in row ? { ...row, isLeased: row.isLeased ? 't' : 'f' } : row);
    const { store } = await start({ intercept: async (_sql, send) => (await send()).map(asText) });
    const work = vi.fn(async () => '!');
    const error = await store.transaction(work, held).catch((error) => error);
    expect(error.cause.message).toContain('booleans as true and false');
    expect(work).not.toHaveBeenCalled();
  });

  describe.each(['read committed', 'repeatable read', 'serializable'] as const)('at %s', (isolation) => {
    /** No successor can end the transaction's connection here, so only the rows fence it. */
    async function pausedAt(pause: 'work' | 'commit') {
      const { pass, reached, open } = gate();
      const context = await start({
        async intercept(sql, send) {
          const rows = sql.includes('pg_terminate_backend') ? [] : await send();
          if (pause === 'commit' && sql.includes('isPassed')) await pass();
          return sql.startsWith('select 1 from') ? [{}] : rows;
        },
      });
      const { store, table, rows } = context;
      await rows(`create table ${table}_app ()`);
      const work = async (db) => {
        await db.query(`insert into ${table}_app default values`);
        if (pause === 'work') await pass();
        return '!';
      };
      const outcome = store.transaction(work, held, isolation).catch((error) => error.code);
      await reached;
      await store.extend('k', lock('a', { lease: 0 }), '');
      return { ...context, outcome, open };
    }

    it.each(['a', 'b'])('does not commit after a takeover by %s', async (owner) => {
      const { store, table, count, data, outcome, open } = await pausedAt('work');
      expect(await store.takeOver('k', 'one', lock(owner), 'two')).toBe(true);
      await store.extend('k', lock(owner), BIG);
      open();
      expect(await outcome).toBe(isolation !== 'read committed' && owner === 'a' ? '40001' : false);
      expect(await count(`${table}_app`)).toBe(0);
      expect(await data()).toEqual(`two${BIG}`);
    });

    it('that is committing makes a takeover fail', async () => {
      const { store, table, count, data, outcome, open } = await pausedAt('commit');
      const takeOver = store.takeOver('k', 'one', lock('b'), 'two');
      await sleep(20);
      open();
      expect(await outcome).toBe(true);
      expect(await takeOver).toBe(false);
      expect(await count(`${table}_app`)).toBe(1);
      expect(await data()).toBe('one!');
    });
  });

  it.each([
    [LONG, true],
    [0, false],
  ])('that starts late looks at the lease again (renewed for %i)', async (lease, expected) => {
    const { store } = await start({
      async intercept(sql, send) {
        if (sql.includes('advisory_xact_lock_shared'))
          await sleep(5, await store.extend('k', lock('a', { lease }), ''));
        return send();
      },
    });
    const work = vi.fn(async () => '!');
    expect(await store.transaction(work, { key: 'k', lock: lock('a', { lease: 1 }) }).catch(String)).toBe(expected);
    expect(work).toHaveBeenCalledTimes(expected ? 1 : 0);
  });

  it.each([
    ['commit', held, true, 'one!'],
    ['rollback', held, 'Connection terminated', 'one'],
    ['commit', undefined, false, 'one'],
    ['rollback', undefined, 'Connection terminated', 'one'],
  ])('that loses its connection waits for its %s to land (%#)', async (ending, record, expected, after) => {
    const [adapter, { pass, reached, open }] = [poolAdapter(pgPool()), gate()];
    const transaction = (work) =>
      new Promise((_, reject) => {
        void adapter.transaction(async (db, query) => {
          await work(db, query);
          reject(new Error('Connection terminated'));
          await pass();
          await query(ending, []);
        });
      });
    const store = new PostgresLockService({ ...adapter, pool: undefined, transaction }, { table: uniqueName() });
    await store.claim('k', lock(), 'one');
    const settled = vi.fn();
    const outcome = store.transaction(async () => '!', record).catch((error) => error.message);
    void outcome.then(settled);
    await sleep(100, await reached);
    expect(settled).not.toHaveBeenCalled();
    open();
    expect(await outcome).toEqual(expected);
    expect((await store.read('k'))?.data).toEqual(after);
  });

  it('does not commit once its record has expired and been claimed again', async () => {
    const { store, data } = await start({
      intercept: (sql, send) => (sql.startsWith('select 1 from') ? [{}] : send()),
    });
    const work = async () => {
      await vi.waitFor(async () => expect(await store.claim('k', lock('b'), 'two')).toBeUndefined(), 5000);
      return '!';
    };
    const brief = lock('a', { lease: 300, ttl: 1 });
    expect(await store.transaction(work, { key: 'k', lock: brief })).toBe(false);
    expect(await data()).toBe('two');
  });

  for (const name of ['postgres', 'pgbouncer']) {
    it.skipIf(!urls[name])(`may set a role and a search path, which last to its commit, through ${name}`, async () => {
      const { store, table, rows, data } = await start({ url: urls[name] });
      await rows(`
        create role ${table}; create schema ${table} authorization ${table};
        create table ${table}.notes (tenant text, seen text); grant all on ${table}.notes to ${table};
        alter table ${table}.notes enable row level security;
        create policy own on ${table}.notes using (tenant = current_setting('app.tenant'));
        create function ${table}.note() returns trigger language plpgsql as
          $$ begin update notes set seen = current_user; return null; end $$;
        insert into ${table}.notes values ('other');
        create constraint trigger note after insert on ${table}.notes initially deferred
          for each row execute function ${table}.note()`);
      const work = async (db) => {
        await db.query(`set local role ${table}; set local search_path = ${table}; set local app.tenant = 'acme'`);
        await db.query(`insert into notes values ('acme')`);
        return '!';
      };
      expect(await store.transaction(work, held)).toBe(true);
      expect(await data()).toBe('one!');
      expect(await rows(`select * from ${table}.notes order by tenant`)).toEqual([
        { tenant: 'acme', seen: table },
        { tenant: 'other', seen: null },
      ]);
    });
  }

  it.each([held, undefined])('rejects if its work has caught a database error (%#)', async (record) => {
    const { store, data } = await start();
    const work = (db) => db.query('select 1 / 0').catch(() => '!');
    await expect(store.transaction(work, record)).rejects.toMatchObject({ code: '25P02' });
    expect(await data()).toBe('one');
  });

  it('refuses an isolation level that it does not know', async () => {
    const { store } = await start();
    await expect(store.transaction(async () => '', held, 'snapshot; drop' as any)).rejects.toThrow(
      '"isolation" must be',
    );
  });
});
