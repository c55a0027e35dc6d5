// Each way into the module beside its unprotected twin, with a small and a large result, on Fastify and Redis.
import { randomUUID } from 'node:crypto';
import { ClientTCP } from '@nestjs/microservices';
import { firstValueFrom } from 'rxjs';
import { unusedPort } from '../test/support/servers.mjs';
import { callInLoops } from './loops.mjs';
import { compare, load, loadWithRedis, spawnMeasured } from './measure.mjs';
import { askRedis, STORES } from './stores.mjs';

const ROW_COUNTS = [1, 1000];

/** Resolves to the app's microseconds for each of the calls that `makeCalls` makes and counts. */
async function cpuOf({ app }, makeCalls) {
  const before = await app.ask('cpu');
  const calls = await makeCalls();
  return { cpu: ((await app.ask('cpu')) - before) / calls };
}

const post = (subject, { seconds, count }) => load(subject, { seconds, path: 'order', body: { count } });

/** How each way in is put under load. */
const LOADS = {
  route: post,
  step: post,

  async mutation(subject, { seconds, count }) {
    const body = { query: `mutation { order(count: ${count}) { id sku name price quantity isPaid } }` };
    // GraphQL answers a refusal with 200, which `wrk` would take for a success.
    const headers = { 'content-type': 'application/json', 'idempotency-key': randomUUID() };
    const url = `http://127.0.0.1:${subject.app.port}/order`;
    const { errors } = await (await fetch(url, { method: 'POST', headers, body: JSON.stringify(body) })).json();
    if (errors) throw new Error(`${subject.name} has answered: ${errors[0].message}`);
    return load(subject, { seconds, path: 'order', body });
  },

  async message(subject, { seconds, count }) {
    const client = new ClientTCP({ host: '127.0.0.1', port: subject.messagePort });
    const send = () => firstValueFrom(client.send('order', { idempotencyKey: randomUUID(), count }));
    return cpuOf(subject, () => callInLoops(send, seconds)).finally(() => client.close());
  },

  job: (subject, { seconds, count }) => cpuOf(subject, () => subject.app.ask('runJobs', count, seconds)),
};

/** Compares apps with one way in, for each size of result. An app that `isProtected` gets the Redis. */
async function rowsOf(plan, { way, variants, rowOf, loadOf = LOADS[way] }) {
  const server = await STORES.Redis();
  const subjects = [];
  // Large results would soon fill the memory.
  const measure = (subject, options) => askRedis(server, 'flushall').then(() => loadOf(subject, options));
  try {
    for (const { isProtected, isEncrypted } of variants) {
      const config = { way, url: isProtected ? server.url : undefined, isEncrypted, messagePort: await unusedPort() };
      const app = await spawnMeasured('interfaces-app.mjs', config);
      subjects.push({ name: way, app, server, messagePort: config.messagePort });
    }
    const rows = [];
    for (const count of ROW_COUNTS) {
      const figures = await compare(subjects, plan, { count }, measure);
      rows.push({ case: `${way}, ${count === 1 ? '1 row' : '1,000 rows'}`, ...rowOf(figures.map(({ cpu }) => cpu)) });
    }
    return rows;
  } finally {
    for (const { app } of subjects) await app.stop();
    await server.stop();
  }
}

export async function interfaces(plan) {
  const rowOf = ([twin, ours]) => ({
    'CPU µs, unprotected': Math.round(twin),
    'CPU µs, protected': Math.round(ours),
    '× unprotected': (ours / twin).toFixed(2),
  });
  const rows = [];
  for (const way of Object.keys(LOADS))
    rows.push(...(await rowsOf(plan, { way, variants: [{}, { isProtected: true }], rowOf })));
  return rows;
}

/** The CPU that protection adds to a route, in the app and in Redis. */
export function encryption(plan) {
  return rowsOf(plan, {
    way: 'route',
    variants: [{}, { isProtected: true }, { isProtected: true, isEncrypted: true }],
    loadOf: (subject, { seconds, count }) => loadWithRedis(subject, { seconds, path: 'order', body: { count } }),
    rowOf: ([twin, plain, encrypted]) => ({
      'added CPU µs, plain': Math.round(plain - twin),
      'added CPU µs, encrypted': Math.round(encrypted - twin),
      '× plain': ((encrypted - twin) / (plain - twin)).toFixed(2),
    }),
  });
}
