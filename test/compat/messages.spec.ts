// The real 0.3.0 and this release answer the same messages, as in a rolling deploy.
import { randomUUID } from 'node:crypto';
import { ClientTCP } from '@nestjs/microservices';
import { lastValueFrom, toArray } from 'rxjs';
import { afterAll, beforeAll, describe, expect, inject, it } from 'vitest';
import { spawnApp } from '../support/process.mjs';
import { startRedis, unusedPort } from '../support/servers.mjs';

const libraries = inject('libraries' as never) as Record<string, string>;
const clients: Record<string, ClientTCP> = {};
const stops: (() => unknown)[] = [];

beforeAll(async () => {
  const redis = await startRedis();
  stops.push(redis.stop);
  for (const release of ['0.3.0', 'new']) {
    const config = { library: libraries[release], url: redis.url, port: await unusedPort() };
    const app = await spawnApp(new URL('message-app.mjs', import.meta.url), config);
    clients[release] = new ClientTCP({ host: '127.0.0.1', port: config.port });
    stops.push(app.stop, () => clients[release].close());
  }
});

afterAll(async () => {
  for (const stop of stops.toReversed()) await stop();
});

describe.each([
  ['0.3.0', 'new'],
  ['new', '0.3.0'],
])('from %s to %s', (first, second) => {
  it.each(['object', 'list', 'text', 'dated'])('replays a result of the kind %s', async (kind) => {
    const payload = { idempotencyKey: randomUUID(), kind };
    const ask = (release) => lastValueFrom(clients[release].send('pay', payload).pipe(toArray()));
    const answers = await ask(first);
    expect(answers).toHaveLength(1);
    expect(await ask(second)).toEqual(answers);
  });
});
