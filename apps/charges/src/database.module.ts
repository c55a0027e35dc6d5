import { type DynamicModule, Logger, Module, type OnApplicationShutdown } from '@nestjs/common';
import pg from 'pg';

export class Database extends pg.Pool implements OnApplicationShutdown {
  constructor(connectionString: string) {
    super({ connectionString, connectionTimeoutMillis: 5000 });
    this.on('error', (error) => Logger.warn(error.message, Database.name));
  }

  onApplicationShutdown(): Promise<void> {
    return this.end();
  }
}

@Module({})
export class DatabaseModule {
  static at(url: string): DynamicModule {
    const providers = [{ provide: Database, useFactory: (): Database => new Database(url) }];
    return { module: DatabaseModule, global: true, providers, exports: [Database] };
  }
}
