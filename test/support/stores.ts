import { randomUUID } from 'node:crypto';
import { Redis } from 'ioredis';
import { LocalLockService, PostgresLockService, RedisLockService } from 'nestjs-idempotent';
import pg from 'pg';
import { describe, inject, onTestFinished } from 'vitest';

export const urls = inject('urls' as never) as { redis?: string; postgres?: string; pgbouncer?: string };

export const uniqueName = () => `t${randomUUID().replaceAll('-', '')}`;

export function redisClient(url = urls.redis!, options = {}, Client = Redis) {
  const client = new Client(url, { retryStrategy: () => 20, ...options }).on('error', () => {});
  onTestFinished(() => client.disconnect());
  return client;
}

export function pgPool(url = urls.postgres!, options = {}) {
  const pool = new pg.Pool({ connectionString: url, ...options }).on('error', () => {});
  onTestFinished(() => void (pool.ending || pool.end()));
  return pool;
}

const STORES = {
  local: { url: 'memory', create: () => new LocalLockService() },
  redis: { url: urls.redis, create: (url?: string) => new RedisLockService(redisClient(url)) },
  postgres: { url: urls.postgres, create: (url?: string) => new PostgresLockService(pgPool(url)) },
};

type Store = { url: string; create: (url?: string) => any };

export function onStores(body: (store: Store) => void, names = Object.keys(STORES)) {
  for (const name of names) describe.skipIf(!STORES[name].url)(`on ${name}`, () => body(STORES[name]));
}

export const onSharedStores = (body: (store: Store) => void) => onStores(body, ['redis', 'postgres']);
