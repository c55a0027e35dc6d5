import { CacheModule } from '@nestjs/cache-manager';
import { type DynamicModule, Inject, Logger, Module, type OnApplicationShutdown } from '@nestjs/common';
import { KeyvAdapter } from 'cache-manager';
import { type RedisStore, redisStore } from 'cache-manager-redis-yet';
import { Keyv } from 'keyv';

const REDIS_STORE = Symbol('Redis store');

/** Nest's cache on Redis, through cache-manager-redis-yet. */
@Module({})
export class RedisCacheModule implements OnApplicationShutdown {
  constructor(@Inject(REDIS_STORE) private readonly store: RedisStore) {}

  static at(url: string): DynamicModule {
    const connect = async (): Promise<RedisStore> => {
      const store = await redisStore({ url });
      store.client.on('error', (error: Error) => Logger.warn(error.message, RedisCacheModule.name));
      return store;
    };
    const cache = CacheModule.registerAsync({
      inject: [REDIS_STORE],
      // The older `{ store }` option would fall back to memory without a word.
      useFactory: (store: RedisStore) => ({ stores: [new Keyv({ store: new KeyvAdapter(store) })] }),
    });
    const providers = [{ provide: REDIS_STORE, useFactory: connect }];
    return { module: RedisCacheModule, global: true, imports: [cache], providers, exports: [REDIS_STORE] };
  }

  /** Closing the cache leaves this store's client open. */
  async onApplicationShutdown(): Promise<void> {
    await this.store.client.disconnect();
  }
}
