// An app that does work of its own: it takes large bodies, and queries PostgreSQL or Redis.
import { Body } from '@nestjs/common';
import { Redis } from 'ioredis';
import pg from 'pg';
import { createApp } from '../test/support/plain-app.mjs';
import { serveParent } from '../test/support/process.mjs';
import { SUBJECTS } from './subjects.mjs';
import { keepTicksFast } from './ticks.mjs';

const BODY_LIMIT = 2 ** 24;

keepTicksFast();
const config = JSON.parse(process.argv[2]);
const { imports, providers, decorators = [] } = await SUBJECTS[config.subject](config);
const pool = new pg.Pool({ connectionString: config.database });
const redis = new Redis(config.database, { lazyConnect: true });

const routes = [
  ['import', decorators, [Body()], ({ items }) => ({ count: items.length })],
  ['query', [], [Body()], async ({ amount }) => (await pool.query('select $1::int as amount', [amount])).rows[0]],
  ['count', [], [Body()], async ({ amount }) => ({ total: await redis.incrby('total', amount) })],
];
const app = await createApp({ platform: config.platform, imports, providers, routes });
if (config.platform === 'express') app.useBodyParser('json', { limit: BODY_LIMIT });
else app.useBodyParser('application/json', { bodyLimit: BODY_LIMIT });

await serveParent(app, { cpu: () => process.cpuUsage().user + process.cpuUsage().system });
