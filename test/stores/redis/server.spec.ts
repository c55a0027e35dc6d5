import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster, Redis } from 'ioredis';
import { RedisLockService } from 'nestjs-idempotent';
import * as redis5 from 'redis';
import * as redis4 from 'redis-4';
import * as redis6 from 'redis-6';
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { boot } from '../../support/app.js';
import { startProxy } from '../../support/proxy.mjs';
import { Network } from '../../support/redis-network.mjs';
import { startReplicatedRedis, startShardedRedis, until } from '../../support/redis-topologies.mjs';
import { startRedis, startRedisCluster } from '../../support/servers.mjs';
import { redisClient, urls } from '../../support/stores.js';

const lock = { owner: 'a', lease: 600_000, ttl: 600_000 };
const FILL = "for n = 1, ARGV[1] do redis.pcall('SET', 'app::done' .. n, ':answer') end";

async function ownRedis(...flags) {
  const server = await startRedis(...flags);
  onTestFinished(() => server.stop());
  return { ...server, admin: redisClient(server.url) };
}

function storeOn(client) {
  const store = new RedisLockService(client);
  onTestFinished(() => store.close().then(() => client.disconnect()));
  return store;
}

describe.skipIf(!urls.redis)('the boot on Redis', () => {
  afterEach(() => void vi.unstubAllEnvs());

  async function warningsOn(url, options = {}, mode = 'production') {
    vi.stubEnv('NODE_ENV', mode);
    const { logs } = await boot({ options: { lock: new RedisLockService(redisClient(url)), ...options } });
    return logs.filter((line) => line.startsWith('warn'));
  }

  it('in production, refuses a server that forgets at a restart, unless that is allowed', async () => {
    const { url } = await ownRedis();
    await expect(warningsOn(url)).rejects.toThrow(/appendonly.*allowVolatileStore/);
    expect(await warningsOn(url, { allowVolatileStore: true })).toEqual([]);
    expect(await warningsOn(url, {}, 'development')).toEqual([]);
  });

  it('in production, refuses a server that can evict, and elsewhere warns of it', async () => {
    const { url, admin } = await ownRedis('--appendonly', 'yes', '--maxmemory-policy', 'volatile-lru');
    expect(await warningsOn(url)).toEqual([]);
    await admin.config('SET', 'maxmemory', '1gb');
    await expect(warningsOn(url)).rejects.toThrow('maxmemory-policy volatile-lru');
    expect(await warningsOn(url, {}, 'development')).toEqual([expect.stringContaining('volatile-lru')]);
    expect(await warningsOn(url, { allowVolatileStore: true })).toEqual([expect.stringContaining('volatile-lru')]);
  });

  it('ends its check where WAIT or INFO is refused in words other than those of Redis', async () => {
    const { shards, stop } = await startReplicatedRedis();
    onTestFinished(async () => {
      await stop();
    });
    const { url, admin } = shards[0].primary;
    const editReplies = (text) => text.replaceAll(/-NOPERM [^\r]*/g, '-ERR Command is not available');
    const proxy = await startProxy(url, { editReplies });
    onTestFinished(() => void proxy.stop());
    await admin.acl('SETUSER', 'default', '-wait');
    await expect(warningsOn(proxy.url)).rejects.toThrow('refuses WAIT');

    await admin.acl('SETUSER', 'default', '+wait', '-info');
    const lock = new RedisLockService(redisClient(proxy.url, { enableReadyCheck: false }));
    await boot({ options: { lock } });
    await expect(lock.ping()).resolves.toBeUndefined();
  });

  it('accepts a replica unless WAIT is refused, and only warns on either side of a failover', async () => {
    const { shards, stop } = await startReplicatedRedis();
    onTestFinished(async () => {
      await stop();
    });
    const [{ primary, replicas }] = shards;
    expect(await warningsOn(primary.url)).toEqual([]);
    await primary.admin.acl('SETUSER', 'default', '-wait');
    await expect(warningsOn(primary.url)).rejects.toThrow(/refuses WAIT.*allowVolatileStore/);
    expect(await warningsOn(primary.url, {}, 'development')).toEqual([expect.stringContaining('refuses WAIT')]);
    const store = storeOn(redisClient(primary.url));
    await store.open({ allowVolatileStore: true });
    expect(await store.claim('app::a', lock, 'x')).toBeUndefined();

    await replicas[0].admin.replicaof('NO', 'ONE');
    for (const { url } of [replicas[0], primary]) {
      expect(await warningsOn(url)).toEqual([expect.stringContaining('appendonly')]);
    }
  });

  it.each([
    ['offset', /,offset=/g, ',lsn_at='],
    ['replication id', /master_replid:/g, 'master_lineid:'],
    ['line', /slave0:ip=.*/g, (line) => '#'.repeat(line.length)],
  ])('in production, refuses a server that shows a replica but not its %s', async (_, shown, hidden: any) => {
    const { shards, stop } = await startReplicatedRedis();
    onTestFinished(async () => {
      await stop();
    });
    const proxy = await startProxy(shards[0].primary.url, { editReplies: (text) => text.replace(shown, hidden) });
    onTestFinished(() => proxy.stop());
    await expect(warningsOn(proxy.url)).rejects.toThrow(/replicas whose progress.*allowVolatileStore/);
    const warnings = await warningsOn(proxy.url, { allowVolatileStore: true });
    expect(warnings).toEqual([expect.stringContaining('replicas whose progress')]);
  });

  it('only warns of a server that hides its settings, and works on it', async () => {
    const { port, admin } = await ownRedis();
    await admin.acl('SETUSER', 'app', 'on', '>secret', '~idempotency:*', '+@all', '-@dangerous');
    const url = `redis://app:secret@127.0.0.1:${port}`;
    vi.spyOn(console, 'warn').mockImplementation(() => {});
    expect(await warningsOn(url)).toEqual(
      ['evict', 'appendonly', 'replicas'].map((word) => expect.stringContaining(word)),
    );
    const store = storeOn(redisClient(url));
    expect(await store.claim('idempotency::a', lock, 'x')).toBeUndefined();
    expect(await store.listUnfinished({ prefix: 'idempotency', limit: 9 })).toHaveLength(1);
  });
});

describe.skipIf(!urls.redis)("a call's failure on Redis", () => {
  it('a full server refuses new keys, and serves the other calls of the batch', async () => {
    const { admin } = await ownRedis();
    const store = storeOn(admin);
    for (const id of ['done', 'running', 'ending']) await store.claim(`app::${id}`, lock, 'one');
    await store.finish('app::done', 'a', 'answer', lock.ttl);
    await admin.config('SET', 'maxmemory', '1');
    const outcomes = await Promise.allSettled([
      store.claim('app::new', lock, 'x'),
      store.extend('app::running', lock, '+step'),
      store.claim('app::newer', lock, 'x'),
      store.claim('app::done', lock, 'x'),
      store.finish('app::ending', 'a', 'answer', lock.ttl),
    ]);
    const full = { reason: { message: expect.stringContaining('OOM') } };
    expect(outcomes).toMatchObject([full, { value: true }, full, { value: { data: 'answer' } }, { value: true }]);
  });

  it('a full server treats calls that come one at a time in the same way', async () => {
    const { admin } = await ownRedis();
    const store = storeOn(admin);
    const keys = Array.from({ length: 10 }, (_, id) => `app::${id}`);
    for (const key of keys) await store.claim(key, lock, 'one');
    await admin.config('SET', 'maxmemory', '1');
    for (const key of keys) {
      await expect(store.claim('app::new', lock, 'x')).rejects.toThrow('OOM');
      expect(await store.claim(key, lock, 'x')).toMatchObject({ locked: true });
      expect(await store.finish(key, 'a', 'answer', lock.ttl)).toBe(true);
      expect(await store.claim(key, lock, 'x')).toMatchObject({ data: 'answer' });
    }
    expect(await admin.dbsize()).toBe(keys.length);
  });

  it('ping() rejects on a read-only server, but not on a full one', async () => {
    const [{ admin }, other] = [await ownRedis(), await ownRedis()];
    const store = storeOn(admin);
    await admin.config('SET', 'maxmemory', '1');
    await store.ping();
    await admin.replicaof('127.0.0.1', other.port);
    await expect(store.ping()).rejects.toThrow('READONLY');
    await admin.replicaof('NO', 'ONE');
    await admin.config('SET', 'maxmemory', '0');
    await store.ping();
    expect(await admin.dbsize()).toBe(0);
  });

  it.each<any>([
    ['ioredis', (url) => new Redis(url)],
    ['node-redis', (url) => redis5.createClient({ url }).connect()],
  ])('a connection of %s that has let a call time out is not used again', async (_, connect) => {
    const [{ port, admin }, network] = [await ownRedis(), new Network()];
    const link = await network.link(network.join(), port);
    onTestFinished(link.close);
    const store = storeOn((await connect(`redis://127.0.0.1:${link.port}/2`)).on('error', () => {}));
    await store.open({ storeTimeout: 100 });
    await admin.select(2);
    // The first round gives up the app's connection, and the second the store's own.
    for (const round of [1, 2]) {
      const connections = async () => Number(/total_connections_received:(\d+)/.exec(await admin.info('stats'))![1]);
      const before = await connections();
      network.forgetConnections();
      store.read('app::lost').catch(() => {});
      await until('it has connected anew', async () => (await connections()) > before);
      expect(await store.claim(`app::${round}`, lock, 'x')).toBeUndefined();
      expect(await admin.exists(`app::${round}`)).toBe(1);
    }
  });

  it('a key of another type fails alone', async () => {
    const { admin } = await ownRedis();
    const store = storeOn(admin);
    await admin.lpush('app::list', 'x');
    const outcomes = await Promise.allSettled(['app::list', 'app::new'].map((key) => store.claim(key, lock, 'x')));
    expect(outcomes).toMatchObject([
      { reason: { message: expect.stringContaining('WRONGTYPE') } },
      { status: 'fulfilled' },
    ]);
  });

  it('a duplicate of a locked record does not fetch its steps', async () => {
    const { admin } = await ownRedis();
    const store = storeOn(admin);
    await store.claim('app::long', lock, 'x'.repeat(2 ** 20));
    await admin.config('RESETSTAT');
    await Promise.all([
      store.claim('app::long', lock, 'x'),
      store.peek('app::long'),
      store.extend('app::long', lock, '!'),
    ]);
    expect(await admin.info('commandstats')).not.toContain('cmdstat_get:');
    expect(Number(/total_net_output_bytes:(\d+)/.exec(await admin.info('stats'))![1])).toBeLessThan(10_000);
  });
});

describe.skipIf(!urls.redis)("node-redis's options", () => {
  it('refuses those that would not be honoured', () => {
    const rootNodes = [{ url: urls.redis }];
    expect(() => new RedisLockService(redis6.createClient({ keyPrefix: 'app:' }))).toThrow('"keyPrefix"');
    expect(() => new RedisLockService(redis6.createCluster({ rootNodes, keyPrefix: 'app:' }))).toThrow('"keyPrefix"');
    expect(() => new RedisLockService(redis4.createClient({ legacyMode: true }))).toThrow('"legacyMode"');
    expect(() => new RedisLockService(redis5.createClient().legacy())).toThrow('needs an ioredis or node-redis client');
  });

  it.each<any>([redis5, redis6])('works with a type mapping', async ({ createClient, RESP_TYPES }) => {
    const typeMapping = { [RESP_TYPES.BLOB_STRING]: Buffer, [RESP_TYPES.NUMBER]: String };
    const store = storeOn(await createClient({ url: urls.redis, RESP: 3, commandOptions: { typeMapping } }).connect());
    const prefix = randomUUID();
    await store.open();
    await store.claim(`${prefix}::a`, lock, 'one');
    expect(await store.listUnfinished({ prefix, limit: 9 })).toMatchObject([{ key: `${prefix}::a`, idleFor: 0 }]);
    await store.finish(`${prefix}::a`, 'a', 'done', lock.ttl);
    expect(await store.read(`${prefix}::a`)).toEqual({ owner: '', locked: false, data: 'done' });
  });
});

describe.skipIf(!urls.redis).each(['one server', 'a cluster', 'one address'])('the index on %s', (kind) => {
  let servers;
  const start = { 'one server': startRedis, 'a cluster': startRedisCluster, 'one address': startShardedRedis }[kind]!;
  beforeAll(async () => void (servers = await start()));
  afterAll(() => servers.stop());

  async function setUp() {
    const admins: Redis[] = (servers.nodes ?? [servers]).map(({ url }) => redisClient(url));
    await Promise.all(admins.map((admin) => admin.flushall()));
    const connect = () => (servers.nodes ? new Cluster([servers.nodes[0].url]) : new Redis(servers.url));
    const client = connect();
    const indexes = async () => (await Promise.all(admins.map((admin) => admin.keys('*unfinished*')))).flat();
    return { admins, client, indexes, store: storeOn(client), lister: storeOn(connect()) };
  }

  it('keeps nothing of records that are finished, ended by an earlier release, or expired', async () => {
    const { client, store, lister, indexes } = await setUp();
    for (const id of ['finished', 'removed', 'replaced', 'deleted']) await store.claim(`app::${id}`, lock, 'x');
    await store.finish('app::finished', 'a', 'x', lock.ttl);
    await store.remove('app::removed', 'a');
    await Promise.all([client.set('app::replaced', ':answer'), client.del('app::deleted')]);
    expect(await lister.listUnfinished({ prefix: 'app', limit: 1 })).toEqual([]);
    expect(await indexes()).toEqual([]);

    await store.claim('app::expired', { owner: 'a', lease: 20, ttl: 20 }, 'x');
    await sleep(100);
    expect(await indexes()).toEqual([]);
  });

  it('drops the plan of a record that is gone, also if its key has been claimed anew', async () => {
    const { client, store, lister, indexes } = await setUp();
    const plan = { standing: 'abandoned', turn: { queue: 'q', dueIn: 0 } } as const;
    for (const key of ['app::taken', 'app::ended']) {
      await store.claim(key, lock, 'x');
      await store.plan(key, 'a', plan);
      await client.del(key);
    }
    await store.claim('app::taken', { ...lock, owner: 'b' }, 'y');
    expect(await lister.takeDue({ prefix: 'app', queue: 'q', limit: 9, holdFor: 1 })).toEqual([]);
    expect(await lister.countUnfinished('app')).toEqual({ unfinished: 1, abandoned: 0 });
    expect(await indexes()).toEqual([expect.stringContaining('unfinished.record')]);
  });

  it('finds due work without a look at the records that wait', async () => {
    const { admins, store, lister } = await setUp();
    async function leave(key, dueIn) {
      await store.claim(key, lock, 'x');
      await store.extend(key, { ...lock, lease: 0 }, '');
      await store.plan(key, 'a', { standing: 'waiting', turn: { queue: 'q', dueIn } });
    }
    await Promise.all(Array.from({ length: 300 }, (_, id) => leave(`app::${id}`, id === 150 ? 0 : 500_000)));
    await Promise.all(admins.map((admin) => admin.config('RESETSTAT')));
    expect(await lister.listForReview({ prefix: 'app', limit: 9 })).toEqual([]);
    expect(await lister.takeDue({ prefix: 'app', queue: 'q', limit: 9, holdFor: 9000 })).toMatchObject([
      { key: 'app::150' },
    ]);
    expect(await lister.countUnfinished('app')).toEqual({ unfinished: 300, abandoned: 0 });
    const stats = await Promise.all(admins.map((admin) => admin.info('commandstats')));
    expect(stats.join().match(/cmdstat_get\w*:calls=\d+/g)).toEqual(['cmdstat_getrange:calls=1']);
  });

  it('lasts as long as a record that is renewed', async () => {
    const { client, store, indexes } = await setUp();
    await store.claim('app::a', { ...lock, lease: 1 }, 'x');
    await store.extend('app::a', lock, '');
    expect(await client.pttl((await indexes())[0]!)).toBeGreaterThan(lock.ttl + 1000);
    await store.plan('app::a', 'a', { standing: 'waiting' });
    await store.extend('app::a', { ...lock, lease: 2 * lock.ttl }, '');
    expect(await client.pttl((await indexes())[0]!)).toBeGreaterThan(2 * lock.ttl + 1000);
  });

  it.each(['{app}', 'a{}b', 'a{b'])('works with the prefix %s', async (prefix) => {
    const { store, lister } = await setUp();
    await Promise.all(['a', 'b', 'c'].map((id) => store.claim(`${prefix}::${id}`, lock, 'x')));
    expect(await lister.listUnfinished({ prefix, limit: 9 })).toHaveLength(3);
  });

  it('is found among many finished records, also by a user who may not ask for the slots', async () => {
    const { admins, store, lister } = await setUp();
    await Promise.all(admins.map((admin) => admin.eval(FILL, 0, servers.nodes ? 70_000 : 21_000)));
    const keys = Array.from({ length: 40 }, (_, id) => `app::${id}`);
    for (const key of keys) await store.claim(key, lock, 'x');
    onTestFinished(async () => {
      for (const admin of admins) await admin.acl('SETUSER', 'default', '+@all');
    });
    for (const rule of ['+@all', '-cluster|nodes']) {
      for (const admin of admins) await Promise.all([admin.acl('SETUSER', 'default', rule), admin.config('RESETSTAT')]);
      expect((await lister.listUnfinished({ prefix: 'app', limit: 99 })).map(({ key }) => key)).toEqual(keys);
      const hasScanned = /cmdstat_(scan|keys)/.test(await admins[0]!.info('commandstats'));
      expect(hasScanned, 'a scan is the last resort').toBe(kind === 'one address' && rule !== '+@all');
    }
  });
});

describe.skipIf(!urls.redis)('the index on one address that refuses a script with no keys', () => {
  it.each(['app', 'a[p]*\\'])('is read with scripts only for the slots in use (prefix %s)', async (prefix) => {
    const { url, admin, stop } = await startShardedRedis();
    onTestFinished(async () => {
      await stop();
    });
    const NO_KEYS = /(evalsha\r\n\$40\r\n\w{40}\r\n\$1\r\n)0/g;
    const proxy = await startProxy(url, { editRequests: (text) => text.replace(NO_KEYS, '$1x') });
    onTestFinished(() => proxy.stop());
    const store = storeOn(new Redis(proxy.url, { keyPrefix: 'own:' }));
    await admin.eval(FILL, 0, 12_000);
    expect(await store.listForReview({ prefix, limit: 9 }), 'an idle app').toEqual([]);

    for (const id of ['running', 'planned']) await store.claim(`${prefix}::${id}`, lock, 'x');
    await store.plan(`${prefix}::planned`, 'a', { standing: 'abandoned' });
    expect(await store.countUnfinished(prefix)).toEqual({ unfinished: 2, abandoned: 1 });
    const stats = await admin.info('commandstats');
    expect(stats, 'the refusal was met').toContain('cmdstat_scan');
    expect(Number(/cmdstat_evalsha:calls=(\d+)/.exec(stats)![1]), 'scripts').toBeLessThan(20);
  });
});

it.skipIf(!urls.redis)('empties a command of ioredis that has succeeded, and none that may yet be sent', async () => {
  const proxy = await startProxy((await ownRedis()).url);
  onTestFinished(() => proxy.stop());
  const client = new Redis(proxy.url, { commandTimeout: 1000, maxRetriesPerRequest: null }).on('error', () => {});
  const store = storeOn(client);
  await store.open();
  const sendCommand = vi.spyOn(client, 'sendCommand');
  const lastScript = () => sendCommand.mock.calls.findLast(([{ name }]) => name.startsWith('eval'))![0];

  await store.claim('p::prompt', lock, 'x');
  expect(lastScript().args).toHaveLength(0);

  proxy.cut();
  await until('the client is offline', () => client.status !== 'ready');
  await expect(store.claim('p::late', lock, 'x')).rejects.toThrow('timed out');
  expect(lastScript().args).toContain('p::late');
});

describe.skipIf(!urls.redis)('a batch of calls to a cluster', () => {
  async function warmCluster() {
    const { nodes, stop } = await startRedisCluster();
    const client = new Cluster([nodes[0].url]);
    const store = new RedisLockService(client);
    onTestFinished(async () => {
      await store.close();
      client.disconnect();
      await stop();
    });
    await store.open();
    // These calls fill a batch, which is therefore sent in the same tick.
    const claimBatch = () => Array.from({ length: 32 }, (_, index) => store.claim(`p::${index}`, lock, 'x'));
    // This round connects to every node, and teaches it the scripts.
    await Promise.all(claimBatch());
    await Promise.all(client.nodes('master').map((node) => node.flushall()));
    return { nodes, client, claimBatch };
  }

  it('goes out in one write for each node', async () => {
    const { client, claimBatch } = await warmCluster();
    const writes = client.nodes('master').map((node) => vi.spyOn(node.stream as any, '_writeGeneric'));
    const claims = claimBatch();
    await new Promise((resolve) => process.nextTick(resolve));
    expect(writes.map((write) => write.mock.calls.length)).toEqual([1, 1, 1]);
    expect(await Promise.all(claims)).toEqual(Array(32).fill(undefined));
  });

  it('is answered by the healthy nodes while one is frozen', async () => {
    const { nodes, claimBatch } = await warmCluster();
    process.kill(nodes[2].pid, 'SIGSTOP');
    let answered = 0;
    const claims = claimBatch().map((claim) => claim.finally(() => answered++));
    const healthy = nodes.slice(0, 2).map(({ url }) => redisClient(url));
    await until('the healthy nodes have been heard', async () => {
      const records = await Promise.all<string[]>(healthy.map((node) => node.keys('p::[0-9]*')));
      return answered > 0 && answered === records.flat().length;
    });
    expect(answered).toBeLessThan(32);

    process.kill(nodes[2].pid, 'SIGCONT');
    expect(await Promise.all(claims)).toEqual(Array(32).fill(undefined));
  });

  it('fails only the calls that a node has refused', async () => {
    const { nodes, claimBatch } = await warmCluster();
    await redisClient(nodes[2].url).config('SET', 'maxmemory', '1');
    const ends = await Promise.allSettled(claimBatch());
    const outcomes = ends.map((end) => (end.status === 'fulfilled' ? 'claimed' : end.reason.message.slice(0, 3)));
    expect(new Set(outcomes)).toEqual(new Set(['claimed', 'OOM']));
  });
});
