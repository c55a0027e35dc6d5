import * as assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { Controller, HttpException, Post } from '@nestjs/common';
import * as esm from 'nestjs-idempotent';
import { assertReplays, runCheck } from './harness.js';

const cjs = createRequire(import.meta.url)('nestjs-idempotent') as typeof esm;

class Charges {
  @Post() create(): never {
    throw new HttpException(randomUUID(), 402);
  }
}
@Controller('esm')
@esm.Idempotent()
class ByImport extends Charges {}
@Controller('cjs')
@cjs.Idempotent()
class ByRequire extends Charges {}

void test('the ESM and the CommonJS copy protect one inherited handler', () =>
  runCheck(async (start) => {
    assert.notEqual(cjs.Idempotent, esm.Idempotent);
    const imports = [esm.IdempotencyModule.forRoot(), cjs.IdempotencyModule.forRoot()];
    const { send } = await start({ options: false, imports, controllers: [ByImport, ByRequire] });
    for (const path of ['/esm', '/cjs']) await assertReplays(() => send(path), 402);
  }, 'fastify'));
