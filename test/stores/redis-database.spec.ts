// A claim that reached another database would find no record, and its handler would run again.
import { once } from 'node:events';
import { Redis } from 'ioredis';
import Redis4 from 'ioredis-4';
import Redis5 from 'ioredis-5';
import { RedisLockService } from 'nestjs-idempotent';
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { startRedis } from '../support/servers.mjs';
import { redisClient, urls } from '../support/stores.js';

const lock = (owner) => ({ owner, lease: 60_000, ttl: 60_000 });
const retry = (store) => store.claim('app::paid', lock('second'), 'data');

describe.skipIf(!urls.redis).each<[number, any]>([
  [4, Redis4],
  [5, Redis5],
  [6, Redis],
])('the database of ioredis %i', (_, Client) => {
  let server, admin;
  beforeAll(async () => {
    server = await startRedis('--lua-time-limit', 1);
    admin = new Redis(server.url);
  });
  beforeEach(() => admin.flushall());
  afterAll(() => (admin.disconnect(), server.stop()));

  const connect = (options) => redisClient(server.url, options, Client);

  async function storeOn(client) {
    const store = new RedisLockService(client);
    onTestFinished(() => store.close());
    await store.open({ allowVolatileStore: true });
    return store;
  }

  async function paidOn(client) {
    const store = await storeOn(client);
    await store.claim('app::paid', lock('first'), 'data');
    await store.finish('app::paid', 'first', 'answer', 60_000);
    return store;
  }

  const databasesInUse = async () => (await admin.info('keyspace')).match(/db\d+/g);

  /** Leaves the client in database 0, since the server refuses the SELECT of its handshake. */
  async function reconnectWhileBusy(client) {
    const blocker = connect({});
    await blocker.ping();
    const endless = blocker.eval('while true do end', 0).catch(() => {});
    await vi.waitFor(() => expect(admin.ping()).rejects.toThrow('BUSY'));
    client.disconnect(true);
    await new Promise((resolve) => client.once('error', resolve));
    await admin.script('KILL');
    await endless;
    expect(await client.call('client', 'info')).toContain(' db=0 ');
  }

  it.each([
    ['its options', { db: 3 }],
    ['its options, with automatic pipelines', { db: 3, enableAutoPipelining: true }],
    ['select()', {}],
    ['select(), with automatic pipelines', { db: 1, enableAutoPipelining: true }],
  ])('holds at each stage of a reconnect, if it is from %s', async (_, options) => {
    const client = connect(options);
    await once(client, 'ready');
    if (client.options.db !== 3) await client.select(3);
    const store = await paidOn(client);
    for (const stage of ['reconnecting', 'connecting', 'connect', 'ready']) {
      const found = new Promise((resolve) => client.once(stage, () => resolve(retry(store))));
      client.disconnect(true);
      expect(await found, stage).toMatchObject({ data: 'answer' });
    }
    expect(await databasesInUse()).toEqual(['db3']);
  });

  it('holds if it is selected after the boot', async () => {
    const client = connect({});
    const store = await storeOn(client);
    await client.select(3);
    await store.claim('app::paid', lock('first'), 'data');
    client.disconnect(true);
    await once(client, 'connecting');
    expect(await retry(store)).toMatchObject({ owner: 'first' });
    expect(await databasesInUse()).toEqual(['db3']);
  });

  it('holds after a busy server has refused to select it, also for a store that opens then', async () => {
    const client = connect({ db: 3, enableReadyCheck: false });
    const store = await paidOn(client);
    await store.claim('app::open', lock('first'), 'data');
    await reconnectWhileBusy(client);
    for (const one of [store, await storeOn(client)]) {
      expect(await retry(one)).toMatchObject({ data: 'answer' });
      expect(await one.listUnfinished({ prefix: 'app', limit: 10 })).toMatchObject([{ key: 'app::open' }]);
    }
    expect(await databasesInUse()).toEqual(['db3']);
    expect(await client.call('client', 'info')).toContain(' db=0 ');
  });

  it.each([0, 3])('stays %i after a select() of one that does not exist', async (db) => {
    const client = connect({ db });
    await once(client, 'ready');
    await expect(client.select(99)).rejects.toThrow('out of range');
    expect(await retry(await paidOn(client))).toMatchObject({ data: 'answer' });
    expect(await databasesInUse()).toEqual([`db${db}`]);
  });
});
