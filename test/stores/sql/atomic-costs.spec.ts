import { setTimeout as sleep } from 'node:timers/promises';
import { BadRequestException } from '@nestjs/common';
import { currentOperation, MysqlLockService, PostgresLockService } from 'nestjs-idempotent';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { boot, expectError, gate, route } from '../../support/app.js';
import { hasMariaDb } from '../../support/mariadb.mjs';
import { mariaDbForFile, mysqlPool } from '../../support/mysql.js';
import { pgPool, uniqueName, urls } from '../../support/stores.js';

const mariaDb = mariaDbForFile();

const DATABASES = {
  PostgreSQL: {
    isInstalled: Boolean(urls.postgres),
    Store: PostgresLockService,
    createPool: (max) => pgPool(urls.postgres, { max }),
    onConnection: (pool, listener) => pool.on('connect', listener),
    take: (pool) => pool.connect(),
  },
  MariaDB: {
    isInstalled: hasMariaDb,
    Store: MysqlLockService,
    createPool: (connectionLimit) => mysqlPool(mariaDb.url, { connectionLimit }),
    onConnection: (pool, listener) => pool.pool.on('connection', listener),
    take: (pool) => pool.getConnection(),
  },
};

for (const [name, { isInstalled, Store, createPool, onConnection, take }] of Object.entries<any>(DATABASES)) {
  describe.skipIf(!isInstalled)(`an atomic request on ${name}`, () => {
    async function start(then: (db) => unknown, { poolSize = 10, options = {} } = {}) {
      const [pool, table] = [createPool(poolSize), uniqueName()];
      const queries: any[] = [];
      onConnection(pool, (connection) => queries.push(vi.spyOn(connection, 'query')));
      await pool.query(`create table ${table} (id int)`);
      const insert = (db) => db.query(`insert into ${table} values (1)`);
      const handler = vi.fn(async () => {
        const { db } = currentOperation();
        await insert(db);
        return (await then(db)) ?? {};
      });
      const lock = new Store(pool, { table: uniqueName(), sweepInterval: 600_000 });
      const controllers = [route(() => handler(), { options: { atomic: true, ...options } })];
      const app = await boot({ options: { lock }, controllers });
      return {
        ...app,
        pool,
        lock,
        handler,
        insert,
        connections: () => queries.length,
        statements: () => queries.reduce((sum, spy) => sum + spy.mock.calls.length, 0),
        rows: async () => {
          const result = await pool.query(`select id from ${table}`);
          return (result.rows ?? result[0]).length;
        },
      };
    }

    it('takes seven round trips', async () => {
      const { post, statements } = await start(() => {});
      // A connection's first transaction may cost one more.
      for (const key of ['a', 'b', 'c']) await post({ key });
      await sleep(100);
      const before = statements();
      expect((await post({ key: 'd' })).status).toBe(201);
      await sleep(100);
      expect(statements() - before).toBeLessThanOrEqual(7);
    });

    it('shares statements with the others of a burst, each of which commits once', async () => {
      const { post, statements, rows } = await start(() => {});
      const keys = Array.from({ length: 200 }, (_, index) => `key ${index}`);
      const answers = await Promise.all(keys.map((key) => post({ key })));
      expect(new Set(answers.map(({ status }) => status))).toEqual(new Set([201]));
      expect(await rows()).toBe(keys.length);
      expect(statements() / keys.length).toBeLessThan(7);
    });

    it('does not start after a takeover, while those that reserve together with it commit', async () => {
      const { lock } = await start(() => {});
      const records = Array.from({ length: 8 }, (_, index) => ({
        key: `key ${index}`,
        lock: { owner: uniqueName(), lease: 60_000, ttl: 60_000 },
      }));
      const isLost = (index) => index % 2 === 1;
      for (const [index, { key, lock: own }] of records.entries()) {
        await lock.claim(key, isLost(index) ? { ...own, owner: 'successor' } : own, 'one');
      }
      const work = vi.fn(async () => 'two');
      const request = { wait: 5000, hasLeft: () => false };
      // From the second round on, each transaction finds an open connection, so they reserve at the same moment.
      for (const data of ['onetwo', 'onetwotwo', 'onetwotwotwo']) {
        work.mockClear();
        const committed = await Promise.all(records.map((held) => lock.transaction(work, held, undefined, request)));
        expect(work).toHaveBeenCalledTimes(4);
        for (const [index, { key }] of records.entries()) {
          expect(committed[index]).toBe(!isLost(index));
          expect((await lock.read(key)).data).toBe(isLost(index) ? 'one' : data);
        }
      }
    });

    it('shares its store with many parallel transactions of one record, each of which commits', async () => {
      const { lock } = await start(() => {}, { poolSize: 30 });
      const held = { key: 'parallel', lock: { owner: uniqueName(), lease: 60_000, ttl: 60_000 } };
      await lock.claim(held.key, held.lock, '');
      const committed = await Promise.all(Array.from({ length: 300 }, () => lock.transaction(async () => 'x', held)));
      expect(committed).toEqual(Array(300).fill(true));
      expect((await lock.read(held.key)).data).toBe('x'.repeat(300));
    });

    it('does not start if it was taken over while it queued', async () => {
      const { pass, reached, open } = gate();
      const { lock } = await start(() => {}, { poolSize: 2 });
      const ahead = lock.transaction(async () => (await pass(), ''));
      await reached;
      const held = { key: 'queued', lock: { owner: uniqueName(), lease: 300, ttl: 60_000 } };
      await lock.claim(held.key, held.lock, 'one');
      const work = vi.fn(async () => 'two');
      const queued = lock.transaction(work, held, undefined, { wait: 10_000, hasLeft: () => false });
      const successor = { owner: 'b', lease: 60_000, ttl: 60_000 };
      await vi.waitUntil(() => lock.takeOver(held.key, 'one', successor, 'three'), 5000);
      open();
      await ahead;
      expect(await queued).toBe(false);
      expect(work).not.toHaveBeenCalled();
      expect((await lock.read(held.key)).data).toBe('three');
    });

    it('keeps a result whose text looks like SQL', async () => {
      const text = `'; rollback; -- \\' $1 $& ? :a 🧾`;
      const { lock } = await start(() => {});
      const held = { key: text, lock: { owner: uniqueName(), lease: 60_000, ttl: 60_000 } };
      await lock.claim(text, held.lock, 'one');
      expect(await lock.transaction(async () => text, held)).toBe(true);
      expect((await lock.read(text)).data).toBe(`one${text}`);
    });

    it('that is refused costs no connection, and its db takes no later write', async () => {
      let escaped;
      const refuse = (db) => {
        escaped = db;
        throw new BadRequestException();
      };
      const { post, connections, insert, rows } = await start(refuse, { poolSize: 2 });
      for (const key of ['a', 'b', 'c', 'd', 'e']) expect((await post({ key })).status).toBe(400);
      expect(connections()).toBeLessThanOrEqual(2);
      await expect(insert(escaped)).rejects.toThrow('The transaction has ended');
      expect(await rows()).toBe(0);
    });

    it("gets 503 after `wait` behind another's transaction, and runs when it is sent again", async () => {
      const { pass, reached, open } = gate();
      const { post, handler, rows } = await start(pass, { poolSize: 2, options: { wait: 100 } });
      const first = post({ key: 'first' });
      await reached;
      expectError(await post({ key: 'second' }), 503, 'store_unavailable');
      open();
      await first;
      await sleep(50);
      expect(handler).toHaveBeenCalledOnce();
      expect((await post({ key: 'second' })).status).toBe(201);
      expect(await rows()).toBe(2);
    });

    it("gets 503 after `wait` where the app's own work fills the pool", async () => {
      const { pool, lock } = await start(() => {}, { poolSize: 2 });
      const taken = [await take(pool), await take(pool)];
      const work = vi.fn();
      const refused = lock.transaction(work, undefined, undefined, { wait: 50, hasLeft: () => false });
      await expect(refused).rejects.toMatchObject({ status: 503 });
      for (const connection of taken) connection.release();
      await lock.transaction(async () => '');
      expect(work).not.toHaveBeenCalled();
    });

    it('with a `wait` of 0 runs where a connection is free', async () => {
      const { post } = await start(() => {}, { options: { wait: 0 } });
      expect((await post()).status).toBe(201);
    });

    it('does not start once its client has left', async () => {
      const { pass, reached, open } = gate();
      const { post, handler, lock, rows } = await start(pass, { poolSize: 2 });
      onTestFinished(open);
      const first = post({ key: 'first' });
      await reached;
      const [transaction, client] = [vi.spyOn(lock, 'transaction'), new AbortController()];
      void post({ key: 'second', signal: client.signal }).catch(() => {});
      await vi.waitFor(() => expect(transaction).toHaveBeenCalled(), 5000);
      client.abort();
      await vi.waitUntil(() => (transaction.mock.calls[0][3] as any).hasLeft(), 5000);
      open();
      await first;
      await expect(transaction.mock.results[0].value).rejects.toMatchObject({ status: 503 });
      expect(handler).toHaveBeenCalledOnce();
      expect((await post({ key: 'second' })).status).toBe(201);
      expect(await rows()).toBe(2);
    });
  });
}
