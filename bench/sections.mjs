// Each section resolves to the rows of one table.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { compare, median, spawnSubject, using } from './measure.mjs';

const MODES = { first: false, replay: true };
const ratio = (one, other) => (one / other).toFixed(2);
const both = (one, other, digits = 0) => `${one.toFixed(digits)} / ${other.toFixed(digits)}`;

export async function throughput(rounds) {
  const rows = [];
  for (const platform of ['fastify', 'express']) {
    await using(
      ['none', 'ours', 'peer'].map((subject) => ({ subject, platform })),
      async (subjects) => {
        for (const [mode, isReplay] of Object.entries(MODES)) {
          for (const connections of [1, 32, 320]) {
            const [none, ours, peer] = await compare(subjects, rounds, { isReplay, connections });
            rows.push({
              case: `${platform}, ${mode}, ${connections}`,
              'requests/s': Math.round(ours.rate),
              '× peer': ratio(ours.rate, peer.rate),
              '× none': ratio(ours.rate, none.rate),
              'p50 ms, ours / peer': both(ours.p50, peer.p50, 2),
              'p99 ms, ours / peer': both(ours.p99, peer.p99, 1),
              'added CPU µs, ours / peer': both(ours.cpu - none.cpu, peer.cpu - none.cpu),
              'added CPU × peer': ratio(ours.cpu - none.cpu, peer.cpu - none.cpu),
            });
          }
        }
      },
    );
  }
  return rows;
}

export function postgres(rounds) {
  return using([{ subject: 'none' }, { subject: 'ours', store: 'postgres' }], async (subjects) => {
    const rows = [];
    for (const [mode, isReplay] of Object.entries(MODES)) {
      const [none, ours] = await compare(subjects, rounds, { isReplay });
      rows.push({
        case: mode,
        'requests/s': Math.round(ours.rate),
        '× none': ratio(ours.rate, none.rate),
        'p50 / p99 ms': both(ours.p50, ours.p99, 1),
      });
    }
    return rows;
  });
}

export async function memory() {
  async function footprint({ server }) {
    const redis = new Redis(server.url);
    const state = {
      bytes: Number(/used_memory:(\d+)/.exec(await redis.info('memory'))[1]),
      records: await redis.dbsize(),
    };
    redis.disconnect();
    return state;
  }
  const rows = [];
  for (const platform of ['fastify', 'express']) {
    await using(
      ['ours', 'peer'].map((subject) => ({ subject, platform })),
      async (subjects) => {
        const before = await Promise.all(subjects.map(footprint));
        await compare(subjects, 1, { seconds: 15 });
        const after = await Promise.all(subjects.map(footprint));
        const [ours, peer] = after.map(
          ({ bytes, records }, index) => (bytes - before[index].bytes) / (records - before[index].records),
        );
        rows.push({ platform, 'Redis bytes per record, ours / peer': both(ours, peer), '× peer': ratio(ours, peer) });
      },
    );
  }
  return rows;
}

async function answeredAt(app, key, takes) {
  const headers = { 'content-type': 'application/json', 'idempotency-key': key };
  const response = await fetch(`http://127.0.0.1:${app.port}/slow`, {
    method: 'POST',
    headers,
    body: JSON.stringify({ takes }),
  });
  if (response.status !== 201) throw new Error(await response.text());
  await response.text();
  return performance.now();
}

export async function duplicates() {
  const rows = [];
  for (const store of ['redis', 'postgres']) {
    await using([{ subject: 'ours', store }], async ([{ app, config }]) => {
      const other = await spawnSubject({ ...config, countsCalls: true });
      async function race(count, takes) {
        const key = randomUUID();
        const before = await other.ask('storeCalls');
        const first = answeredAt(app, key, takes);
        await sleep(50);
        const last = Math.max(
          ...(await Promise.all(Array.from({ length: count }, () => answeredAt(other, key, takes)))),
        );
        const calls = Object.entries(await other.ask('storeCalls')).reduce(
          (sum, [method, made]) => sum + made - (before[method] ?? 0),
          0,
        );
        return { lag: last - (await first), calls: calls - count };
      }
      const lags = [];
      for (let takes = 200; takes < 231; takes++) lags.push((await race(1, takes)).lag);
      const [one, many] = [await race(1, 3000), await race(1000, 3000)];
      rows.push({
        store,
        'wake-up ms': median(lags).toFixed(1),
        'calls in 3 s beyond the claims, 1 / 1,000 waiting': both(one.calls, many.calls),
      });
      await other.stop();
    });
  }
  return rows;
}

export async function million(rounds) {
  const rows = [];
  for (const store of ['redis', 'local', 'postgres']) {
    await using(
      [
        { subject: 'ours', store },
        { subject: 'ours', store },
      ],
      async (subjects) => {
        // Both do the same work first, so that they differ in their records and not in their compiled code.
        await subjects[0].app.ask('fill', 10_000);
        await subjects[1].app.ask('fill', 1_000_000);
        const [few, full] = await compare(subjects, rounds, { seconds: 1 });
        rows.push({
          store,
          'first requests/s, a million records / a new store': both(full.rate, few.rate),
          ratio: ratio(full.rate, few.rate),
        });
      },
    );
  }
  return rows;
}

export function size(rounds) {
  const bodies = {
    request: (items) => ({ items: Array.from({ length: items }, (_, id) => ({ id, text: 'x'.repeat(78) })) }),
    response: (responseItems) => ({ responseItems }),
  };
  return using([{ subject: 'none' }, { subject: 'ours' }], async (subjects) => {
    const rows = [];
    for (const [part, bodyOf] of Object.entries(bodies)) {
      const added = [];
      for (const items of [1000, 10_000]) {
        const [none, ours] = await compare(subjects, rounds, {
          path: 'sized',
          body: bodyOf(items),
          connections: 4,
          seconds: 1,
        });
        added.push((ours.cpu - none.cpu) / 1000);
      }
      rows.push({ part, 'added CPU ms, 100 kB / 1 MB': both(...added, 2), ratio: ratio(added[1], added[0]) });
    }
    return rows;
  });
}

/** The same script and the same client, with the batcher and without. */
export function lone() {
  return using([{ subject: 'ours' }], async ([{ server }]) => {
    const { RedisLockService } = await import('nestjs-idempotent');
    const redis = new Redis(server.url);
    const store = new RedisLockService(redis);
    const ways = { batched: () => store.read('key'), direct: () => store.evaluate([['key', 'read', '', '', '']]) };
    const times = { batched: [], direct: [] };
    for (let call = 0; call < 20_000; call++) {
      for (const [name, way] of Object.entries(ways)) {
        const start = performance.now();
        await way();
        times[name].push((performance.now() - start) * 1000);
      }
    }
    redis.disconnect();
    return [{ 'a lone call to Redis, µs, batched / direct': both(median(times.batched), median(times.direct), 1) }];
  });
}
