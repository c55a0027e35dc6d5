import type { ModulesContainer } from '@nestjs/core';
import { LocalLockService } from '../locks/local/local-lock.service.js';
import type { LockService } from '../locks/lock.service.js';
import { RedisLockService } from '../locks/redis/redis-lock.service.js';
import { logger } from '../logger.js';
import type { Settings } from '../settings.js';
import { findRedisCaches, type RedisCache } from './redis-cache.js';

const isProduction = (): boolean => process.env.NODE_ENV === 'production';

/** Nobody chose a cache's server for records, and caches are often set to evict. */
class CacheRedisLockService extends RedisLockService {
  constructor(cache: RedisCache) {
    super(cache.client);
    const { isCluster, send, primaries } = this.redis;
    const whenOpen = <Result>(call: () => Promise<Result>): Promise<Result> => cache.reopen()?.then(call) ?? call();
    this.redis = { isCluster, send: (...args) => whenOpen(() => send(...args)), primaries: () => whenOpen(primaries) };
  }

  protected override reportEviction(message: string): void {
    if (isProduction()) throw new Error(`${message} Or give IdempotencyModule a "lock" on another server.`);
    super.reportEviction(message);
  }
}

export async function chooseStore({ lock, prefix }: Settings, modules: ModulesContainer): Promise<LockService> {
  if (lock && !(lock instanceof RedisLockService)) return lock;
  const caches = await findRedisCaches(modules);
  for (const cache of caches) cache.spareRecords(prefix);
  if (lock) return lock;

  if (caches[0]) {
    logger.log(
      `Using the Redis connection of the app's CacheModule${caches.length > 1 ? ' (the first of several)' : ''}.`,
    );
    return new CacheRedisLockService(caches[0]);
  }
  if (!isProduction()) return new LocalLockService();
  throw new Error(
    'IdempotencyModule has no shared store, and LocalLockService forgets its keys at a restart. Pass a ' +
      'RedisLockService or a PostgresLockService as "lock", or a LocalLockService if one process is all there is.',
  );
}
