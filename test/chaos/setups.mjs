// The stores of the crash test. Each has `config` for the app, the `kinds` of order that it takes, and may have
// `disrupt()`, which is called when half of the orders have begun.
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import pg from 'pg';
import { startClusterWithReplicas, startRedisWithSentinel, until } from '../support/redis-topologies.mjs';
import { serve, startPostgres, startRedis } from '../support/servers.mjs';

const KINDS = ['plain', 'steps', 'durable', 'durable'];
/** How late the replica that will be promoted gets its primary's writes: all the time, and just before the failover. */
const [LAG, LAST_LAG] = [10, 200];

async function redis() {
  const { url, stop } = await startRedis();
  return { config: { url }, kinds: KINDS, stop };
}

async function query(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}

async function postgres() {
  const servers = [await startPostgres()];
  const [{ url, pid }] = servers;
  await query(url, 'create table bookings (id serial, order_id integer)');
  const [{ data_directory: folder }] = await query(url, 'show data_directory');
  const { uid, gid } = statSync(folder);
  const options = readFileSync(join(folder, 'postmaster.opts'), 'utf8');
  const args = [...options.matchAll(/"([^"]*)"/g)].map(([, argument]) => argument);
  return {
    config: { url },
    kinds: [...KINDS, 'transaction', 'atomic'],
    bookings: () => query(url, 'select id, order_id from bookings'),
    /** An immediate shutdown writes no checkpoint, so the server has to recover from its log. */
    async disrupt() {
      process.kill(pid, 'SIGQUIT');
      while (statSync(join(folder, 'postmaster.pid'), { throwIfNoEntry: false })) await sleep(20);
      const settings = { folder, readyText: 'ready to accept', signal: 'SIGQUIT', user: { uid, gid } };
      servers.unshift(await serve('postgres', args, settings));
    },
    async stop() {
      for (const server of servers) await server.stop();
    },
  };
}

/** On a busy machine Sentinel would fail over too early, or give up a failover and not try again for minutes. */
async function startPatientSentinel(settings) {
  const topology = await startRedisWithSentinel(settings);
  const [[address], [{ replicas }]] = [topology.options.sentinels, topology.shards];
  const sentinel = new Redis(address);
  const suspectAfter = (time) => sentinel.call('sentinel', 'set', 'main', 'down-after-milliseconds', time);
  await sentinel.call('sentinel', 'set', 'main', 'failover-timeout', 5000);
  await suspectAfter(60_000);
  return {
    ...topology,
    async failOver({ kill }) {
      if (!kill) return topology.failOver({ kill });
      await topology.shards[0].primary.stop();
      await suspectAfter(1500);
      // A Sentinel that has been starved of time does nothing for 30 s.
      await until('the replica is promoted', async () => (await replicas[0].admin.role())[0] === 'master', 90_000);
    },
    stop: () => (sentinel.disconnect(), topology.stop()),
  };
}

const TOPOLOGIES = { sentinel: startPatientSentinel, cluster: startClusterWithReplicas };

async function failover(name, kill, replicas) {
  const topology = await TOPOLOGIES[name]({ replicas });
  const [successor] = topology.shards[0].replicas;
  successor.lag = LAG;
  async function disrupt() {
    successor.lag = LAST_LAG;
    await sleep(2 * LAST_LAG);
    await topology.failOver({ kill });
  }
  return { config: { [name]: topology.options }, kinds: KINDS, disrupt, stop: () => topology.stop() };
}

/** `share` is a setup's percentage of a run's operations. `clients` is how many orders are under way at once. */
export const SETUPS = {
  Redis: { share: 53, start: redis },
  'PostgreSQL, restarted': { share: 15, clients: 100, start: postgres },
  'Sentinel, killed': { share: 4, start: () => failover('sentinel', true, 1) },
  'Sentinel, killed, two replicas': { share: 4, start: () => failover('sentinel', true, 2) },
  'Sentinel, planned': { share: 4, start: () => failover('sentinel', false, 1) },
  'Sentinel, planned, two replicas': { share: 4, start: () => failover('sentinel', false, 2) },
  'Cluster, killed': { share: 4, start: () => failover('cluster', true, 1) },
  'Cluster, killed, two replicas': { share: 4, start: () => failover('cluster', true, 2) },
  'Cluster, planned': { share: 4, start: () => failover('cluster', false, 1) },
  'Cluster, planned, two replicas': { share: 4, start: () => failover('cluster', false, 2) },
};
