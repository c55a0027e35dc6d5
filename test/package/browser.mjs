// Runs idempotentFetch in Chromium, from a page on one origin against an API on another.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, join } from 'node:path';
import { IdempotencyModule, Idempotent } from 'nestjs-idempotent';
import { chromium } from 'playwright-core';
import { createApp } from '../support/plain-app.mjs';
import { locate } from '../support/servers.mjs';

const [clientFolder] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? locate('chromium');
assert.ok(executablePath, 'Install Chromium (apt install chromium), or set CHROMIUM to its path.');

const site = createServer(({ url }, response) => {
  if (!url.endsWith('.js')) return response.setHeader('content-type', 'text/html').end('<title>Shop</title>');
  response.setHeader('content-type', 'text/javascript').end(readFileSync(join(clientFolder, basename(url))));
});
await once(site.listen(0, '127.0.0.1'), 'listening');
const origin = `http://127.0.0.1:${site.address().port}`;

let [charges, posts] = [0, 0];
const routes = [['charges', [Idempotent()], [], () => ({ charge: ++charges })]];
const api = await createApp({ platform: 'express', imports: [IdempotencyModule.forRoot()], routes });
api.enableCors({
  origin,
  allowedHeaders: ['Content-Type', 'Idempotency-Key'],
  exposedHeaders: ['Idempotent-Replayed', 'Retry-After'],
});
api.use((request, response, next) => {
  // A broken reply, not none: Chromium itself resends a request whose connection just closes.
  if (request.method === 'POST' && ++posts === 1) response.end = () => request.socket.end('broken');
  next();
});
await api.listen(0, '127.0.0.1');

const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage();
  await page.goto(origin);
  const result = await page.evaluate(
    async (url) => {
      const { idempotentFetch } = await import('/index.js');
      const response = await idempotentFetch(url, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: '{}',
      });
      return [await response.json(), response.headers.get('idempotent-replayed'), response.idempotencyKey.length];
    },
    `${await api.getUrl()}/charges`,
  );
  assert.deepEqual([...result, posts, charges], [{ charge: 1 }, 'true', 36, 2, 1]);
} finally {
  await browser.close();
  await api.close();
  site.close();
}
