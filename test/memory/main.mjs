// Checks, on every store, that the heap is back where it was once the keys of 200,000 requests have expired.
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { spawnApp } from '../support/process.mjs';
import { startPostgres, startRedis } from '../support/servers.mjs';

const REQUESTS = 200_000;
const PATHS = ['/plain', '/plain', '/plain', '/steps', '/durable'];
const TTL = 3000;
/** Five bytes for each request, or 25 for each durable one: less than a record, a step or a timer that is left behind. */
const TOLERANCE = REQUESTS * 5;

async function heapAfter(app, round, requests) {
  const agent = new Agent({ keepAlive: true });
  let sent = 0;
  async function client() {
    while (sent < requests) {
      const path = PATHS[sent % PATHS.length];
      const headers = { 'content-type': 'application/json', 'idempotency-key': `${round}-${sent++}` };
      const outgoing = request({ host: '127.0.0.1', port: app.port, method: 'POST', path, headers, agent });
      const [response] = await once(outgoing.end('{"amount":4900}'), 'response');
      if (response.statusCode !== 201) throw new Error(`A request got ${response.statusCode}.`);
      await once(response.resume(), 'end');
    }
  }
  await Promise.all(Array.from({ length: 32 }, client));
  agent.destroy();
  await sleep(TTL + 2000);
  return app.ask('heap');
}

for (const [store, startServer] of Object.entries({ local: undefined, redis: startRedis, postgres: startPostgres })) {
  const server = await startServer?.();
  const app = await spawnApp(new URL('app.mjs', import.meta.url), { url: server?.url, ttl: TTL }, ['--expose-gc']);
  const before = await heapAfter(app, 'warm-up', 20_000);
  const growth = (await heapAfter(app, 'main', REQUESTS)) - before;
  console.log(`${store}: the heap of ${(before / 1e6).toFixed(1)} MB changed by ${Math.round(growth / 1000)} kB`);
  if (growth > TOLERANCE) process.exitCode = 1;
  await app.stop();
  await server?.stop();
}
