// Each section resolves to the rows of one table. Unless it says otherwise: first requests, Fastify, 32 connections.
import { setTimeout as sleep } from 'node:timers/promises';
import { fill } from './fill.mjs';
import { encryption, interfaces } from './interfaces.mjs';
import { compare, load, loadWithRedis, timeIn, using } from './measure.mjs';
import { bodies, queries } from './overhead.mjs';
import { backlog, finding } from './recovery.mjs';
import { askRedis, STORES } from './stores.mjs';

const PLATFORMS = ['fastify', 'express'];
const MAIN_STORES = ['Redis', 'PostgreSQL'];
const MODES = { first: { isReplay: false }, replay: { isReplay: true } };

const ratio = (one, other) => (one / other).toFixed(2);
const both = (one, other, digits = 0) => `${one.toFixed(digits)} / ${other.toFixed(digits)}`;

async function rowsFor(items, rowsOf) {
  const rows = [];
  for (const item of items) rows.push(await rowsOf(item));
  return rows.flat();
}

/** On Redis, beside the peer and an unprotected app. */
function throughput(plan) {
  const cases = { ...MODES, 'first, 1 connection': { connections: 1 } };
  return rowsFor(PLATFORMS, (platform) => {
    const configs = ['none', 'ours', 'peer'].map((subject) => ({ subject, platform }));
    return using(configs, (subjects) =>
      rowsFor(Object.entries(cases), async ([name, options]) => {
        const [none, ours, peer] = await compare(subjects, plan, options, loadWithRedis);
        return {
          case: `${platform}, ${name}`,
          'requests/s': Math.round(ours.rate),
          '× peer': ratio(ours.rate, peer.rate),
          '× none': ratio(ours.rate, none.rate),
          'added CPU µs, ours / peer': both(ours.cpu - none.cpu, peer.cpu - none.cpu),
          'p50 ms, ours / peer': both(ours.p50, peer.p50, 2),
          'p99 ms, ours / peer': both(ours.p99, peer.p99, 1),
        };
      }),
    );
  });
}

function stores(plan) {
  const names = Object.keys(STORES);
  return using([{ subject: 'none' }, ...names.map((store) => ({ store }))], async (subjects) => {
    const [none, ...firsts] = await compare(subjects, plan);
    const replays = await compare(subjects.slice(1), plan, MODES.replay);
    const replicated = subjects[1 + names.indexOf('Redis with a replica')];
    if (!(await askRedis(replicated.server, 'info', 'commandstats')).includes('cmdstat_wait'))
      throw new Error('The store has not waited for its replica.');
    return firsts.map((first, index) => ({
      store: names[index],
      'first requests/s': Math.round(first.rate),
      '× none': ratio(first.rate, none.rate),
      '× Redis': ratio(first.rate, firsts[0].rate),
      'p50 / p99 ms': both(first.p50, first.p99, 1),
      'replays/s': Math.round(replays[index].rate),
    }));
  });
}

/**
 * An `atomic` route that inserts a row, beside one that sends `begin`, the insert and `commit` by itself.
 * Few atomic requests pass in a second, so V8 needs longer to optimize their code.
 */
function atomic(plan) {
  return rowsFor(['PostgreSQL', 'MariaDB'], (store) =>
    using(
      [
        { store, subject: 'atomic', warmUp: 18 },
        { store, subject: 'transaction' },
      ],
      async (subjects) => {
        const [ours, twin] = await compare(subjects, plan, { path: 'book' });
        return {
          store,
          'requests/s, atomic / unprotected': both(ours.rate, twin.rate),
          "app's CPU µs, atomic / unprotected": both(ours.cpu, twin.cpu),
          'CPU × unprotected': ratio(ours.cpu, twin.cpu),
        };
      },
    ),
  );
}

/** A durable method of three steps. DBOS runs only on PostgreSQL. */
function steps(plan) {
  return rowsFor([...MAIN_STORES, 'PostgreSQL, fsync on'], (store) =>
    using([{ store }, ...(store === 'Redis' ? [] : [{ store, subject: 'dbos' }])], async (subjects) => {
      const [ours, dbos] = await compare(subjects, plan, { path: 'checkout' });
      return {
        store,
        'operations/s': Math.round(ours.rate),
        'p50 / p99 ms': both(ours.p50, ours.p99, 1),
        'DBOS operations/s': dbos ? Math.round(dbos.rate) : '',
        '× DBOS': dbos ? ratio(ours.rate, dbos.rate) : '',
      };
    }),
  );
}

/** The time of one operation with many steps. */
function scaling({ rounds }) {
  return rowsFor(MAIN_STORES, (store) =>
    using([{ store }], async ([subject]) => {
      const time = async (...args) => Math.round(await timeIn(subject, Math.min(rounds, 3), 'timeSteps', ...args));
      await subject.app.ask('timeSteps', 500);
      return {
        store,
        '100 in sequence, ms': await time(100),
        '1,000 in sequence, ms': await time(1000),
        '10,000 in sequence, ms': await time(10_000),
        '500 in parallel, ms': await time(500, true),
      };
    }),
  );
}

/**
 * A route with no `@Idempotent()`. With `isEffect: false` the module patches nothing for watching, so that app shows
 * what the watchers cost. While any operation runs, `AsyncLocalStorage` is on for all routes.
 */
function unprotected(plan) {
  const configs = [{ subject: 'none' }, { options: { isEffect: false } }, {}, {}];
  return rowsFor(PLATFORMS, (platform) =>
    using(
      configs.map((config) => ({ ...config, platform })),
      async (subjects) => {
        for (const subject of subjects) await load(subject, { seconds: 1 });
        await subjects.at(-1).app.ask('holdOperation');
        const [none, unwatched, idle, busy] = await compare(subjects, plan, { path: 'unprotected' });
        return {
          platform,
          'requests/s': Math.round(idle.rate),
          '× no watchers': ratio(idle.rate, unwatched.rate),
          '× no module and no Redis client': ratio(idle.rate, none.rate),
          'the same, an operation running': ratio(busy.rate, none.rate),
        };
      },
    ),
  );
}

/** `list()` of 100 unfinished records. */
function listing({ rounds, records }) {
  return rowsFor(MAIN_STORES, (store) =>
    using([{ store }], async ([subject]) => {
      const time = async (calls) => (await timeIn(subject, calls, 'timeList', 100)).toFixed(1);
      await subject.app.ask('timeSteps', 0); // It leaves the completed record that is copied.
      await fill(subject.server, records);
      await subject.app.ask('leaveUnfinished', 100);
      return {
        store,
        'completed records': records.toLocaleString('en'),
        'first list(), ms': await time(1),
        'later, ms': await time(rounds),
      };
    }),
  );
}

function memory({ seconds }) {
  async function footprint({ server }) {
    await sleep(300); // The last requests end, and Redis finishes growing its tables.
    const bytes = Number(/used_memory:(\d+)/.exec(await askRedis(server, 'info', 'memory'))[1]);
    return { bytes, records: await askRedis(server, 'dbsize') };
  }
  async function bytesPerRecord(subject) {
    await load(subject, { seconds });
    const before = await footprint(subject);
    await load(subject, { seconds: 4 * seconds });
    const after = await footprint(subject);
    return (after.bytes - before.bytes) / (after.records - before.records);
  }
  return rowsFor(PLATFORMS, (platform) =>
    using([{ platform }, { subject: 'peer', platform }], async (subjects) => {
      const [ours, peer] = await rowsFor(subjects, bytesPerRecord);
      return { platform, 'Redis bytes per record, ours / peer': both(ours, peer), '× peer': ratio(ours, peer) };
    }),
  );
}

export const SECTIONS = {
  throughput,
  stores,
  interfaces,
  encryption,
  atomic,
  steps,
  scaling,
  unprotected,
  queries,
  bodies,
  listing,
  backlog,
  finding,
  memory,
};
