// Redis with replicas, under Sentinel or as a Cluster. Each server is reached through a proxy, which can delay what
// its replicas get. A topology has `shards` of `{ primary, replicas }`, `options` for ioredis and `connect()`.
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster, Redis } from 'ioredis';
import { startProxy } from './proxy.mjs';
import { startRedis, startSentinel, unusedPort } from './servers.mjs';

const HOST = '127.0.0.1';
const SLOTS = 16_384;
const QUICK_SYNC = ['--repl-diskless-sync-delay', 0, '--repl-ping-replica-period', 1];

export async function until(what, check, timeout = 30_000) {
  for (const deadline = Date.now() + timeout; !(await check()); await sleep(25)) {
    if (Date.now() > deadline) throw new Error(`Gave up waiting until ${what}`);
  }
}

function withAdmin(server) {
  const admin = new Redis(server.url).on('error', () => {});
  return { ...server, admin, stop: () => (admin.disconnect(), server.stop()) };
}

/** `lag` is how late this server gets its primary's writes, in milliseconds. `port` is that of its proxy. */
async function startNode(peers, ...flags) {
  const server = withAdmin(await startRedis(...QUICK_SYNC, ...flags));
  const proxy = await startProxy(server.url);
  const port = Number(new URL(proxy.url).port);
  await server.admin.config('SET', 'replica-announce-port', port);
  proxy.lagOf = (greeting) => {
    const replicaPort = Number(/listening-port\s+\$\d+\s+(\d+)/.exec(greeting)?.[1]);
    return peers.find((peer) => peer.port === replicaPort)?.lag ?? 0;
  };
  // It is killed, and what its replicas have not got yet is lost.
  const stop = () => (proxy.stop(), server.stop());
  const node = { admin: server.admin, pid: server.pid, proxy, port, url: proxy.url, lag: 0, stop };
  peers.push(node);
  return node;
}

const times = (count, start) => Promise.all(Array.from({ length: count }, start));
const stopAll = (servers) => Promise.all(servers.map((server) => server.stop()));
const says = async (node, text) => (await node.admin.info('replication')).includes(text);

/** A replica gets no writes until it has acknowledged its first copy. */
async function inSync({ primary, replicas }) {
  await until('the replicas are in sync', async () => {
    const info = await primary.admin.info('replication');
    return info.match(/state=online,offset=[1-9]/g)?.length === replicas.length;
  });
}

/** A primary and its replicas, with nothing that promotes one. */
export async function startReplicatedRedis({ replicas: count = 1 } = {}) {
  const nodes = [];
  const [primary, ...replicas] = await times(1 + count, () => startNode(nodes));
  for (const { admin } of replicas) await admin.replicaof(HOST, primary.port);
  await inSync({ primary, replicas });
  const options = { host: HOST, port: primary.port };
  const connect = () => new Redis(options).on('error', () => {});
  return { shards: [{ primary, replicas }], options, connect, stop: () => stopAll(nodes) };
}

export async function startRedisWithSentinel(settings) {
  const group = await startReplicatedRedis(settings);
  const [{ primary, replicas }] = group.shards;
  for (const { admin } of replicas.slice(1)) await admin.config('SET', 'replica-priority', 0);
  const sentinel = withAdmin(
    await startSentinel(`monitor main ${HOST} ${primary.port} 1`, 'down-after-milliseconds main 1500'),
  );
  await until('Sentinel knows the replicas', async () => {
    const known = JSON.stringify(await sentinel.admin.call('sentinel', 'replicas', 'main'));
    return known.match(/master-link-status.{3}ok/g)?.length === replicas.length;
  });
  const options = { sentinels: [{ host: HOST, port: sentinel.port }], name: 'main' };
  return {
    shards: group.shards,
    options,
    connect: () => new Redis(options).on('error', () => {}),
    /** Promotes the first replica, and resolves once it is a primary. */
    async failOver({ kill }) {
      await (kill ? primary.stop() : sentinel.admin.call('sentinel', 'failover', 'main'));
      await until('the replica is promoted', () => says(replicas[0], 'role:master'));
    },
    stop: () => stopAll([sentinel, group]),
  };
}

const clusterFlags = async () => ['--cluster-enabled', 'yes', '--cluster-port', await unusedPort()];
const isUp = async ({ admin }) => (await admin.cluster('INFO')).includes('cluster_state:ok');

/** Three shards. Only the first has replicas, which is enough to fail over and keeps the servers few. */
export async function startClusterWithReplicas({ replicas: count = 1 } = {}) {
  const nodes = [];
  const all = await times(3 + count, async () =>
    startNode(nodes, ...(await clusterFlags()), '--cluster-node-timeout', 1500),
  );
  const [primaries, replicas] = [all.slice(0, 3), all.slice(3)];
  for (const [index, { admin }] of primaries.entries()) {
    const [from, to] = [index, index + 1].map((bound) => Math.floor((bound * SLOTS) / 3));
    await admin.cluster('ADDSLOTSRANGE', from, to - 1);
    await admin.cluster('SET-CONFIG-EPOCH', index + 1);
  }
  for (const { admin, port } of all) await admin.config('SET', 'cluster-announce-port', port);
  for (const [index, node] of all.entries()) {
    const busPort = /@(\d+)\S* myself/.exec(await node.admin.cluster('NODES'))[1];
    for (const { admin } of all.slice(0, index)) await admin.cluster('MEET', HOST, node.port, busPort);
  }
  for (const node of all) await until('the cluster is up', () => isUp(node));
  for (const { admin } of replicas) await admin.cluster('REPLICATE', await primaries[0].admin.cluster('MYID'));
  for (const { admin } of replicas.slice(1)) await admin.config('SET', 'cluster-replica-no-failover', 'yes');
  const shards = primaries.map((primary, index) => ({ primary, replicas: index === 0 ? replicas : [] }));
  await inSync(shards[0]);
  for (const { admin } of all) {
    await until(
      'each node knows the replicas',
      async () => (await admin.cluster('NODES')).match(/slave/g)?.length === count,
    );
  }
  const options = primaries.map(({ port }) => ({ host: HOST, port }));
  return {
    shards,
    options,
    connect: () => new Cluster(options).on('error', () => {}),
    /** Promotes the first replica, and resolves once it is a primary. */
    async failOver({ kill }) {
      await (kill ? primaries[0].stop() : replicas[0].admin.cluster('FAILOVER'));
      await until('the replica is promoted', () => says(replicas[0], 'role:master'));
    },
    stop: () => stopAll(nodes),
  };
}

/** One server that has all hash slots. Like a proxy in front of shards, it refuses commands that span slots. */
export async function startShardedRedis() {
  const server = withAdmin(await startRedis(...(await clusterFlags())));
  await server.admin.cluster('ADDSLOTSRANGE', 0, SLOTS - 1);
  await until('the server is up', () => isUp(server));
  return server;
}
