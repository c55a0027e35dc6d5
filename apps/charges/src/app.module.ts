import { type DynamicModule, Module } from '@nestjs/common';
import { IdempotencyModule, PostgresLockService } from 'nestjs-idempotent';
import { ChargesController } from './charges/charges.controller.js';
import { Ledger, MemoryLedger } from './charges/ledger.js';
import { PostgresLedger } from './charges/postgres-ledger.js';
import { SimulatedProcessor } from './charges/simulated-processor.js';
import { Database, DatabaseModule } from './database.module.js';
import { RedisCacheModule } from './redis-cache.module.js';

export interface Backends {
  redisUrl?: string;
  databaseUrl?: string;
}

@Module({ controllers: [ChargesController], providers: [SimulatedProcessor] })
export class AppModule {
  static with({ redisUrl, databaseUrl }: Backends): DynamicModule {
    if (databaseUrl) {
      const idempotency = IdempotencyModule.forRootAsync({
        inject: [Database],
        useFactory: (database: Database) => ({ lock: new PostgresLockService(database) }),
      });
      return {
        module: AppModule,
        imports: [DatabaseModule.at(databaseUrl), idempotency],
        providers: [{ provide: Ledger, useClass: PostgresLedger }],
      };
    }
    return {
      module: AppModule,
      // With no options, the module uses the cache's Redis if there is one, and memory if not.
      imports: [...(redisUrl ? [RedisCacheModule.at(redisUrl)] : []), IdempotencyModule.forRoot()],
      providers: [{ provide: Ledger, useClass: MemoryLedger }],
    };
  }
}
