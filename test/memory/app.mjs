import { Body } from '@nestjs/common';
import { IdempotencyModule, Idempotent } from 'nestjs-idempotent';
import { createApp, storeAt } from '../support/plain-app.mjs';
import { serveParent } from '../support/process.mjs';

const { url, ttl } = JSON.parse(process.argv[2]);
const imports = [IdempotencyModule.forRoot({ lock: await storeAt(url), ttl })];
const app = await createApp({ imports, routes: [['charges', [Idempotent()], [Body()], (body) => body]] });

await serveParent(app, { heap: () => (globalThis.gc(), process.memoryUsage().heapUsed) });
