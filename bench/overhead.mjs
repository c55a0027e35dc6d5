// What the module costs an app that does work of its own. Each section resolves to the rows of one table.
import { randomUUID } from 'node:crypto';
import { compare, median, spawnMeasured } from './measure.mjs';
import { STORES } from './stores.mjs';

const PLATFORMS = ['fastify', 'express'];
const BODY_BYTES = 10_000_000;

const ITEMS = {
  'order lines': (index) => ({
    sku: `sku_${index}`,
    quantity: index % 9,
    price: index * 7 + 0.5,
    name: 'Blue widget, large',
    tags: ['sale', 'new'],
    address: { zip: '10115', city: 'Berlin' },
  }),
  'three short fields': (index) => ({ id: index, code: 'x', active: true }),
  'text beyond ASCII': (index) => ({ id: index, name: `Стол "Дуб" ${index}`, city: '東京', note: 'première\nligne' }),
};

/** Gives `use` an app without the module and one with it, on each platform, and gathers its rows. */
async function besideNone(store, use) {
  const server = await STORES[store]();
  const rows = [];
  try {
    for (const platform of PLATFORMS) {
      const subjects = [];
      try {
        for (const subject of ['none', 'ours']) {
          const config = { subject, platform, url: server.url, database: server.url };
          subjects.push({ name: subject, app: await spawnMeasured('overhead-app.mjs', config) });
        }
        rows.push(...(await use(subjects, platform)));
      } finally {
        for (const { app } of subjects) await app.stop();
      }
    }
  } finally {
    await server.stop();
  }
  return rows;
}

/** Resolves to the milliseconds that one request takes, on the clock and of the app's CPU. */
async function post({ app, name }, body) {
  const headers = { 'content-type': 'application/json', 'idempotency-key': randomUUID() };
  const [cpu, start] = [await app.ask('cpu'), performance.now()];
  const response = await fetch(`http://127.0.0.1:${app.port}/import`, { method: 'POST', headers, body });
  const text = await response.text();
  if (!response.ok) throw new Error(`${name} answered ${response.status}: ${text}`);
  return { time: performance.now() - start, cpu: ((await app.ask('cpu')) - cpu) / 1000 };
}

/** A first request with 10 MB of objects, whose fingerprint has to be taken. */
export function bodies({ rounds }) {
  return besideNone('Redis', async (subjects, platform) => {
    const rows = [];
    for (const [name, itemAt] of Object.entries(ITEMS)) {
      const length = Math.ceil(BODY_BYTES / (Buffer.byteLength(JSON.stringify(itemAt(50_000))) + 1));
      const body = Buffer.from(JSON.stringify({ items: Array.from({ length }, (_, index) => itemAt(index)) }));
      const samples = subjects.map(() => []);
      // The first round warms the code up.
      for (let round = 0; round <= rounds; round++)
        for (const [index, subject] of subjects.entries()) samples[index].push(await post(subject, body));
      const mediansOf = (figure) => samples.map((own) => median(own.slice(1).map((sample) => sample[figure])));
      const [[noneTime, time], [noneCpu, cpu]] = [mediansOf('time'), mediansOf('cpu')];
      rows.push({
        case: `${platform}, ${name}`,
        'unprotected, ms': Math.round(noneTime),
        'time × that': (time / noneTime).toFixed(2),
        'CPU × that': (cpu / noneCpu).toFixed(2),
      });
    }
    return rows;
  });
}

/** A route with no `@Idempotent()` that uses a client which the module watches, while no operation runs. */
export async function queries(plan) {
  const withPg = await besideNone('PostgreSQL', unprotectedRoute(plan, 'pg', 'query'));
  const withIoredis = await besideNone('Redis', unprotectedRoute(plan, 'ioredis', 'count'));
  return [...withPg, ...withIoredis];
}

function unprotectedRoute(plan, client, path) {
  return async (subjects, platform) => {
    // Whatever the first operation switches on has to be off again.
    for (const subject of subjects) await post(subject, '{"items":[]}');
    const [none, ours] = await compare(subjects, plan, { path });
    return [
      {
        case: `${platform}, ${client}`,
        'requests/s without the module': Math.round(none.rate),
        '× that': (ours.rate / none.rate).toFixed(2),
        'CPU for a request × that': (ours.cpu / none.cpu).toFixed(2),
      },
    ];
  };
}
