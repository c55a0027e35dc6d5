// What must hold on every version of Nest, in an app that has no optional package.
import * as assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { Controller, Injectable, Post, Scope, UseGuards } from '@nestjs/common';
import { APP_GUARD, REQUEST } from '@nestjs/core';
import {
  CurrentOperation,
  currentOperation,
  Durable,
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  Operation,
} from 'nestjs-idempotent';
import { idempotentFetch } from 'nestjs-idempotent/client';
import { IdempotencyConsoleModule } from 'nestjs-idempotent/console';
import { CANARIES } from './canaries.js';
import { assertRefused, assertReplays, type Check, until } from './harness.js';

@Injectable()
class AllowAll {
  canActivate(): boolean {
    return true;
  }
}

@Controller()
class Charges {
  @Post()
  @Idempotent()
  create(@CurrentOperation() operation: Operation): Promise<{ id: string; at: string }> {
    return operation.step('charge', () => ({ id: randomUUID(), at: new Date() }));
  }
}

export const CHECKS: Record<string, Check> = {
  ...CANARIES,

  async 'replays to the client, and refuses a body that nothing has parsed'(start) {
    const { url } = await start({ controllers: [Charges] });
    const post = (type: string): Promise<Response> =>
      idempotentFetch(url, { method: 'POST', headers: { 'content-type': type }, body: '{}' }, { key: 'key' });
    assert.equal((await post('application/octet-stream')).status, 415);
    await assertReplays(() => post('application/json'));
  },

  async 'holds the key of a handler that fails after an effect'(start) {
    const processor = await start({ controllers: [Charges] });
    let runs = 0;
    @Controller()
    @Idempotent()
    class Orders {
      @Post('before') before(): never {
        throw new Error(`run ${++runs}`);
      }
      @Post('after') async after(): Promise<never> {
        await processor.send('/');
        throw new Error(`run ${++runs}`);
      }
    }
    const { send } = await start({ controllers: [Orders] });
    for (const path of ['/before', '/before', '/after']) assert.equal((await send(path)).status, 500);
    await assertRefused(send('/after'), 500, 'outcome_unknown');
    assert.equal(runs, 3);
  },

  async 'finishes a durable method in the background'(start) {
    const calls: string[] = [];
    @Injectable()
    class Checkout {
      @Durable('checkout')
      async pay(item: string): Promise<string> {
        await currentOperation().step('charge', () => calls.push('charge'));
        await currentOperation().step('ship', () => assert.ok(calls.push(`ship ${item}`) > 2, 'the warehouse is down'));
        return item;
      }
    }
    @Controller()
    class Orders {
      constructor(private readonly checkout: Checkout) {}

      @Post() @Idempotent({ resumable: true }) create(): Promise<string> {
        return this.checkout.pay('book');
      }
    }
    const { app, send } = await start({
      controllers: [Orders],
      providers: [Checkout],
      options: { recovery: { after: 50 } },
    });
    assert.equal((await send('/')).status, 500);
    await until(async () => (await app.get(IdempotencyService).list()).records.length === 0);
    assert.deepEqual(calls, ['charge', 'ship book', 'ship book']);
    assert.deepEqual([await assertReplays(() => send('/')), calls.length], ['book', 3]);
  },

  async 'refuses a guest behind a guard'(start) {
    @Controller()
    @UseGuards(AllowAll)
    class Guarded extends Charges {}
    for (const setup of [
      { controllers: [Guarded] },
      { controllers: [Charges], providers: [{ provide: APP_GUARD, useClass: AllowAll }] },
      { controllers: [Charges], providers: [{ provide: APP_GUARD, useClass: AllowAll, scope: Scope.REQUEST }] },
    ]) {
      await assertRefused((await start(setup)).send('/'), 500, 'scope_unknown');
      const { send } = await start({ ...setup, options: { allowGuests: true } });
      await assertReplays(() => send('/'));
    }
  },

  async 'stops the boot for request-scoped options'(start) {
    const imports = [IdempotencyModule.forRootAsync({ inject: [REQUEST], useFactory: () => ({}) })];
    await assert.rejects(start({ options: false, imports, controllers: [Charges] }), /request-scoped provider/);
  },

  async 'answers 500 when a body parser of Fastify throws'(start, platform) {
    if (platform !== 'fastify') return;
    const parser = (): never => {
      throw new Error('The upload has no boundary.');
    };
    const { send } = await start({
      controllers: [Charges],
      prepare: (app) => app.getHttpAdapter().getInstance().addContentTypeParser('application/x-upload', parser),
    });
    const upload = { headers: { 'content-type': 'application/x-upload' }, body: 'data' };
    assert.equal((await send('/', upload)).status, 500);
  },

  async 'serves the console'(start) {
    const { url } = await start({ imports: [IdempotencyConsoleModule.register({ path: 'ops', guards: [AllowAll] })] });
    const [page, list] = [await fetch(`${url}/ops`), await fetch(`${url}/ops/records`)];
    assert.deepEqual([page.status, list.status], [200, 200]);
    assert.match(await page.text(), /^<!doctype html>/i);
    assert.match(await list.text(), /"records":\[\]/);
  },
};
