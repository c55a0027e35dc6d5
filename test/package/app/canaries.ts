// One check for each patch that needs no optional package, by the name of its file. Each fails if its patch has no effect.
import * as assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, request, type ServerResponse } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { PassThrough } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import {
  type CallHandler,
  Controller,
  Get,
  HttpException,
  Injectable,
  ParseIntPipe,
  Post,
  Query,
  Req,
  Res,
  Scope,
  Sse,
  StreamableFile,
  UseInterceptors,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { Durable, IdempotencyInterceptor, IdempotencyService, Idempotent, LocalLockService } from 'nestjs-idempotent';
import { type Observable, of } from 'rxjs';
import { assertRefused, assertReplays, type Check, moduleOf, type Start, until } from './harness.js';

interface Reply {
  raw?: ServerResponse;
  status(code: number): { send(body: string): unknown };
}

/** The client leaves while its reply waits for the store, and a slow `onSend` hook comes after that. */
async function assertOneSendAfterHangUp(start: Start): Promise<void> {
  const client = new AbortController();
  const payloads: unknown[] = [];
  let socket: Socket;
  class SlowStore extends LocalLockService {
    override async finish(...args: Parameters<LocalLockService['finish']>): Promise<boolean> {
      client.abort();
      await until(() => socket.destroyed);
      return super.finish(...args);
    }
  }
  @Controller()
  class Charges {
    @Post() @Idempotent() create(@Req() message: { socket: Socket }): string {
      socket = message.socket;
      return 'paid';
    }
  }
  const slowHook = (_request: unknown, _reply: unknown, payload: unknown): Promise<unknown> => {
    payloads.push(payload);
    return sleep(50, payload);
  };
  const { send } = await start({
    controllers: [Charges],
    options: { lock: new SlowStore() },
    prepare: (app) => void app.getHttpAdapter().getInstance().addHook('onSend', slowHook),
  });
  const headers = { 'content-type': 'application/json' };
  await assert.rejects(send('/', { signal: client.signal, headers, body: '{}' }));
  await until(() => payloads.length > 0);
  await sleep(100);
  assert.deepEqual(payloads, ['paid']);
}

const GLOBAL = { provide: APP_INTERCEPTOR, useClass: IdempotencyInterceptor };

export const CANARIES: Record<string, Check> = {
  async 'interceptor-chain'(start) {
    let calls = 0;
    const counter = { intercept: (_: unknown, next: CallHandler) => (calls++, next.handle()) };
    @Controller()
    @Idempotent()
    class Charges {
      @Post() @UseInterceptors(counter) create(): string {
        return randomUUID();
      }
    }
    const { send } = await start({ controllers: [Charges], providers: [GLOBAL] });
    await assertReplays(() => send('/'));
    assert.equal(calls, 2, 'an interceptor that was declared later ran inside ours');
  },

  async 'route-paths'(start) {
    @Controller('orders')
    class Orders {
      @Post(':orderId') @Idempotent() pay(): void {}
      @Post() @Idempotent({ name: 'POST /api/orders/:id' }) create(): void {}
    }
    const booting = start({ controllers: [Orders], prepare: (app) => app.setGlobalPrefix('api') });
    await assert.rejects(booting, /would share their records/);
  },

  async 'http-agent'(start) {
    const processor = createServer((_, response) => response.end());
    await once(processor.listen(0, '127.0.0.1').unref(), 'listening');
    const { port } = processor.address() as AddressInfo;
    const charge = { host: '127.0.0.1', port, method: 'POST', agent: false };
    @Controller()
    class Charges {
      @Post() @Idempotent() async create(): Promise<never> {
        // The answer comes before the request is written in full.
        const call = request(charge).on('error', () => {});
        call.write('4900');
        await once(call, 'response');
        call.destroy();
        throw new Error('The order could not be saved.');
      }
    }
    const { send } = await start({ controllers: [Charges] });
    await (await send('/')).text();
    await assertRefused(send('/'), 500, 'outcome_unknown');
    processor.close();
  },

  async 'handler-apply'(start) {
    @Controller()
    @Idempotent()
    class Charges {
      @Post() create(@Query('amount', ParseIntPipe) amount: number): never {
        throw new HttpException(`${amount} ${randomUUID()}`, 400);
      }
      @Post('observable') observable(): Observable<string> {
        return of(randomUUID());
      }
    }
    const { send } = await start({ controllers: [Charges] });
    assert.equal((await send('/?amount=x')).status, 400);
    await assertReplays(() => send('/?amount=1'), 400);
    await assertReplays(() => send('/observable'));
  },

  async 'router-probe'(start) {
    const consumer = InterceptorsConsumer.prototype as unknown as { intercept: (...args: any[]) => unknown };
    const { intercept } = consumer;
    consumer.intercept = function (chain, args, instance, handler, _next, type): unknown {
      return intercept.call(this, chain, args, instance, handler, async () => handler.call(instance), type);
    };
    await assert.rejects(
      start({}).finally(() => (consumer.intercept = intercept)),
      /bypasses its patch of the handler's apply/,
    );
  },

  async 'nest-metadata'(start) {
    @Controller()
    @Idempotent()
    class Charges {
      @Post() create(@Res({ passthrough: true }) reply: Reply): string {
        reply.status(202);
        return randomUUID();
      }
      @Get() list(): string {
        return randomUUID();
      }
    }
    @Controller()
    class Events {
      @Sse() @Idempotent() stream(): void {}
    }
    const { send, url } = await start({ controllers: [Charges] });
    await assertReplays(() => send('/'), 202);
    assert.equal((await fetch(url)).status, 200);
    await assert.rejects(start({ controllers: [Events] }), /Events.stream: an @Sse/);
  },

  async 'nest-providers'(start) {
    @Controller()
    class Charges {
      @Post() create(this: void): void {}
    }
    @Injectable({ scope: Scope.REQUEST })
    class Checkout {
      @Durable('checkout') async pay(): Promise<void> {}
    }
    await start({ controllers: [Charges], providers: [GLOBAL] });
    assert.equal(Reflect.getMetadata('swagger/apiParameters', Charges.prototype.create)[0].name, 'Idempotency-Key');
    await assert.rejects(start({ providers: [Checkout] }), /needs a singleton/);
  },

  async 'lifecycle-hooks'(start) {
    let [opened, closed] = [0, 0];
    let openedBeforeStore: number | undefined;
    const connection = (): never =>
      ({
        provide: 'connection',
        useFactory: () => ({ onApplicationBootstrap: () => opened++, onModuleDestroy: () => closed++ }),
      }) as never;
    const lock = Object.assign(new LocalLockService(), { open: async () => void (openedBeforeStore = opened) });
    const far = moduleOf({ imports: [moduleOf({ providers: [connection()] })] });
    const global = { module: moduleOf({ providers: [connection()] }), global: true };
    const imports = [moduleOf({ imports: [far] }), global];
    const { app } = await start({ imports, providers: [connection()], options: { lock } });
    assert.equal(openedBeforeStore, 3);
    const job = app.get(IdempotencyService).run({ name: 'job', key: 1 }, () => sleep(100).then(() => closed));
    await app.close();
    assert.deepEqual([await job, closed], [0, 3]);
  },

  async 'response-methods'(start) {
    @Controller()
    @Idempotent()
    class Charges {
      @Post() create(@Res() reply: Reply): void {
        const raw = reply.raw ?? (reply as unknown as ServerResponse);
        raw.writeHead(202).write(randomUUID());
        raw.end(` ${raw.headersSent}`);
      }
    }
    const { send } = await start({ controllers: [Charges] });
    assert.match(await assertReplays(() => send('/'), 202), /^\S{36} true$/);
  },

  async 'response-proxy'(start) {
    const statuses = [503, 202];
    @Controller()
    @Idempotent()
    class Charges {
      @Post() create(@Res() reply: Reply): void {
        reply.status(statuses.shift()!).send(randomUUID());
      }
    }
    const { send } = await start({ controllers: [Charges], options: { wait: 5000 } });
    assert.equal((await send('/')).status, 503);
    await assertReplays(() => send('/'), 202);
  },

  async 'stream-destroy'(start) {
    const body = new PassThrough();
    @Controller()
    @Idempotent()
    class Receipts {
      @Post() create(): StreamableFile {
        return new StreamableFile(body);
      }
    }
    const { app, url, send } = await start({ controllers: [Receipts], options: { wait: 5000 } });
    const connected = once(app.getHttpServer(), 'connection') as Promise<[Socket]>;
    const first = request(url, { method: 'POST', headers: { 'idempotency-key': 'key' }, agent: false });
    first.on('error', () => {}).end();
    body.write('first half, ');
    const [socket] = await connected;
    await until(() => body.readableLength === 0);
    first.destroy();
    await until(() => socket.closed);
    await sleep(20);
    body.end('second half');
    const retry = await send('/');
    assert.deepEqual(
      [retry.headers.get('idempotent-replayed'), await retry.text()],
      ['true', 'first half, second half'],
    );
  },

  async 'whole-response'(start) {
    @Controller()
    class Links {
      @Get() @Idempotent() open(): string {
        return 'whole';
      }
    }
    const { send } = await start({ controllers: [Links] });
    assert.equal((await send('/', { method: 'HEAD' })).status, 200);
    const retry = await send('/', { method: 'GET' });
    assert.deepEqual([retry.headers.get('idempotent-replayed'), await retry.text()], ['true', 'whole']);
  },

  async 'reply-then'(start, platform) {
    if (platform !== 'fastify') return;
    const seen: unknown[] = [];
    @Controller()
    class Charges {
      @Post() @Idempotent() async create(@Res() reply: Required<Reply>): Promise<void> {
        const listeners = (): number => reply.raw.listenerCount('close');
        const before = listeners();
        await reply.status(201).send('paid');
        seen.push(reply.raw.writableEnded, listeners() - before);
      }
    }
    const { send } = await start({ controllers: [Charges] });
    assert.equal(await assertReplays(() => send('/')), 'paid');
    assert.deepEqual(seen, [true, 0]);
    await assertOneSendAfterHangUp(start);
  },

  async 'reply-slot'(start, platform) {
    if (platform !== 'fastify') return;
    let runs = 0;
    @Controller()
    class Charges {
      @Post() @Idempotent() create(): string {
        return `run ${++runs}`;
      }
    }
    const { send } = await start({ controllers: [Charges] });
    assert.equal(await assertReplays(() => send('/')), 'run 1');
  },

  async 'dictionary-mode'(start, platform) {
    setFlagsFromString('--allow-natives-syntax');
    // oxlint-disable-next-line typescript/no-implied-eval -- only V8 can parse this
    const hasHiddenClass = new Function('object', 'return %HasFastProperties(object)');
    @Controller()
    class Charges {
      @Post() @Idempotent() create(@Req() message: object): string {
        return String(hasHiddenClass(message));
      }
    }
    const { send } = await start({ controllers: [Charges] });
    const isLeftAlone = platform === 'fastify' || Number.parseInt(process.versions.node) >= 24;
    assert.equal(await (await send('/')).text(), String(isLeftAlone));
  },
};
