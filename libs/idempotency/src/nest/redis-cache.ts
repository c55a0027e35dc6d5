import type { ModulesContainer } from '@nestjs/core';
import { Injector } from '@nestjs/core/injector/injector.js';
import { isStoreKey, storeKey } from '../records/identity.js';
import { connectionOf, type RedisClient } from '../locks/redis/redis-connection.js';

/** A store of the app's cache that is on Redis. Only its connection is used: the cache's API has no atomic write. */
export interface RedisCache {
  readonly client: RedisClient;
  /** Resolves once the client has tried to connect, if it was closed. */
  reopen(): Promise<unknown> | undefined;
  /** Keeps the cache's `clear()` away from the records. */
  spareRecords(prefix: string): void;
}

/** The parts of cache-manager, Keyv, Cacheable and their Redis stores that lead to a client. */
interface CacheLayer {
  stores?: CacheLayer[];
  store?: CacheLayer;
  primary?: CacheLayer;
  secondary?: CacheLayer;
  _cache?: CacheLayer;
  client?: RedisClient & { isOpen?: boolean; on(event: 'error', listener: () => void): unknown };
  getClient?(): Promise<unknown>;
  namespace?: string;
  keyPrefixSeparator?: string;
  noNamespaceAffectsAll?: boolean;
  clear?(): Promise<void>;
  reset?(): Promise<void>;
}

export async function findRedisCaches(modules: ModulesContainer): Promise<RedisCache[]> {
  const caches: RedisCache[] = [];
  for (const module of modules.values()) {
    const provider = module.providers.get('CACHE_MANAGER');
    if (!provider) continue;
    // A cache that is not global cannot be injected. This waits for the same instance that the app gets.
    await new Injector().loadProvider(provider, module);
    caches.push(...redisLayersOf(provider.instance as CacheLayer | undefined).map(adopt));
  }
  return caches;
}

function redisLayersOf(layer: CacheLayer | undefined): CacheLayer[] {
  if (!layer) return [];
  if (typeof layer.client?.sendCommand === 'function') return [layer];
  return (layer.stores ?? [layer.store ?? layer._cache, layer.primary, layer.secondary]).flatMap(redisLayersOf);
}

function adopt(layer: CacheLayer): RedisCache {
  const client = layer.client!;
  // An outage is a 503 with a log line of its own. With no listener it would end the process.
  client.on('error', () => {});
  return {
    client,

    // @keyv/redis connects on first use, and again after it has given up.
    reopen: () => (client.isOpen ? undefined : layer.getClient?.()),

    spareRecords(prefix: string): void {
      const { namespace, keyPrefixSeparator: separator } = layer;
      if (layer.reset) layer.reset = (): Promise<void> => deleteAllButRecords(client);
      else if (namespace && storeKey(prefix, '').startsWith(namespace + separator)) {
        throw new Error(`Clearing the cache's namespace "${namespace}" would delete records. Set another "prefix".`);
      } else if (!namespace && layer.noNamespaceAffectsAll)
        layer.clear = (): Promise<void> => deleteAllButRecords(client);
      else if (!namespace && separator && !storeKey(prefix, '').includes(separator)) {
        throw new Error(`Clearing the cache would delete records. Put its separator "${separator}" into the "prefix".`);
      }
    },
  };
}

async function deleteAllButRecords(client: RedisClient): Promise<void> {
  for (const send of await connectionOf(client).primaries()) {
    let cursor = '0';
    do {
      const [next, keys] = (await send('scan', [cursor, 'count', '1000'])) as [string, string[]];
      // One key at a time, since a cluster refuses several from different slots.
      await Promise.all(keys.filter((key) => !isStoreKey(key)).map((key) => send('unlink', [key])));
      cursor = next;
    } while (cursor !== '0');
  }
}
