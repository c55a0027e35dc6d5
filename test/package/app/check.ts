// An app as a user would write it, and what must hold in it on every version of Nest.
import 'reflect-metadata';
import * as assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Controller,
  HttpException,
  Injectable,
  Module,
  ParseIntPipe,
  Post,
  Query,
  Res,
  StreamableFile,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { CurrentOperation, IdempotencyModule, IdempotencyService, Idempotent, Operation } from 'nestjs-idempotent';
import { idempotentFetch } from 'nestjs-idempotent/client';
import { Observable, of } from 'rxjs';

@Injectable()
class Connection {
  isOpen = true;

  onModuleDestroy(): void {
    this.isOpen = false;
  }
}

@Controller()
@Idempotent()
class ChargesController {
  @Post('charges')
  async create(
    @Query('amount', ParseIntPipe) amount: number,
    @CurrentOperation() operation: Operation,
  ): Promise<{ id: string; at: string }> {
    if (amount > 100) throw new HttpException(randomUUID(), 402);
    return operation.step('charge', () => ({ id: randomUUID(), at: new Date() }));
  }

  @Post('observable')
  observable(): Observable<string> {
    return of(randomUUID());
  }

  @Post('file')
  file(): StreamableFile {
    return new StreamableFile(Buffer.from(randomUUID()));
  }

  @Post('manual')
  manual(@Res() response: { status(code: number): { send(body: string): void } }): void {
    response.status(202).send(randomUUID());
  }
}

@Module({ imports: [IdempotencyModule.forRoot()], controllers: [ChargesController], providers: [Connection] })
class AppModule {}

export async function check(platform: string): Promise<void> {
  const app = await NestFactory.create(
    AppModule,
    platform === 'express' ? new ExpressAdapter() : new FastifyAdapter(),
    { logger: ['error'], forceCloseConnections: true },
  );
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const post = (path: string, key: string, type = 'application/json'): Promise<Response> =>
    idempotentFetch(url + path, { method: 'POST', headers: { 'content-type': type }, body: '{}' }, { key });

  try {
    assert.equal((await post('/charges?amount=x', '/charges?amount=1')).status, 400);
    assert.equal((await post('/file', 'unparsed', 'application/octet-stream')).status, 415);
    const statuses = {
      '/charges?amount=1': 201,
      '/charges?amount=101': 402,
      '/observable': 201,
      '/file': 201,
      '/manual': 202,
    };
    for (const [path, status] of Object.entries(statuses)) {
      const [first, retry] = [await post(path, path), await post(path, path)];
      assert.deepEqual(
        [first.status, retry.status, retry.headers.get('idempotent-replayed')],
        [status, status, 'true'],
      );
      assert.equal(await retry.text(), await first.text());
    }
    const connection = app.get(Connection);
    const job = app
      .get(IdempotencyService)
      .run({ name: 'job', key: 1 }, () => sleep(100).then(() => connection.isOpen));
    await app.close();
    assert.equal(await job, true, 'the app closed its connection under a running job');
  } finally {
    await app.close();
  }
}
