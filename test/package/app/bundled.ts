// The entry of a bundle. It runs where there is no node_modules.
import 'reflect-metadata';
import * as assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { CurrentOperation, IdempotencyModule, Idempotent, Operation } from 'nestjs-idempotent';
import { IdempotencyConsoleModule } from 'nestjs-idempotent/console';

@Controller()
class Charges {
  @Post() @Idempotent() create(@CurrentOperation() operation: Operation): Promise<{ id: string }> {
    return operation.step('charge', () => ({ id: randomUUID() }));
  }
}

const operations = IdempotencyConsoleModule.register({ path: 'ops', guards: [{ canActivate: () => true }] });

@Module({ imports: [IdempotencyModule.forRoot(), operations], controllers: [Charges] })
class AppModule {}

async function main(): Promise<void> {
  const app = await NestFactory.create(AppModule, new ExpressAdapter(), { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const post = (): Promise<Response> => fetch(url, { method: 'POST', headers: { 'idempotency-key': 'key' } });
  const [first, retry] = [await post(), await post()];
  assert.deepEqual(
    [first.status, retry.headers.get('idempotent-replayed'), await retry.text()],
    [201, 'true', await first.text()],
  );
  assert.equal((await fetch(`${url}/ops`)).status, 200);
  await app.close();
  console.log('replayed');
}

void main();
