import { createHmac } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { NestFactory } from '@nestjs/core';
import { Queue, UnrecoverableError, Worker } from 'bullmq';
import { transformSync } from 'esbuild';
import {
  finalFailure,
  IdempotencyModule,
  LocalLockService,
  OutcomeUnknownError,
  RedisLockService,
} from 'nestjs-idempotent';
import { beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { boot, gate, moduleOf, send } from '../support/app.js';
import { importExample } from '../support/docs.js';
import { spawnApp } from '../support/process.mjs';
import { redisClient, uniqueName, urls } from '../support/stores.js';

const effect = vi.fn();
beforeEach(() => void effect.mockReset());

describe('the webhook recipe', () => {
  async function start() {
    vi.stubEnv('WEBHOOK_SECRET', 'secret');
    const exists = vi.fn().mockResolvedValue(true);
    const root = moduleOf({
      imports: [IdempotencyModule.forRoot()],
      controllers: [await importExample('docs/recipes.md', 'WebhooksController')],
      providers: [{ provide: 'orders', useValue: { exists, ship: effect } }],
    });
    const app = await NestFactory.create(root, { rawBody: true, logger: false });
    onTestFinished(() => app.close());
    await app.listen(0, '127.0.0.1');
    let deliveries = 0;
    async function deliver(secret = 'secret') {
      const body = JSON.stringify({ id: 'evt_1', order: 'ord_1', delivery: ++deliveries });
      const headers = { 'x-signature': createHmac('sha256', secret).update(body).digest('hex') };
      const response = await send(app.getHttpServer().address().port, { path: '/webhooks', body, headers });
      return `${response.status}${response.headers['idempotent-replayed'] ? ' replayed' : ''}`;
    }
    return { exists, deliver };
  }

  it('handles an event that came before its order, once', async () => {
    const { exists, deliver } = await start();
    exists.mockResolvedValueOnce(false);
    expect([await deliver(), await deliver(), await deliver()]).toEqual(['404', '201', '201 replayed']);
    expect(effect).toHaveBeenCalledOnce();
  });

  it('finishes an event whose outcome was unknown, with the same key', async () => {
    const { deliver } = await start();
    effect.mockRejectedValueOnce(new OutcomeUnknownError());
    expect([await deliver(), await deliver()]).toEqual(['500', '201']);
    expect(effect.mock.calls).toEqual(Array(2).fill(['ord_1', effect.mock.calls[0]![1]]));
  });

  it('neither runs nor replays for a wrong signature', async () => {
    const { deliver } = await start();
    expect([await deliver('wrong'), await deliver(), await deliver('wrong')]).toEqual(['403', '201', '403']);
  });
});

it('has a health check that fails with the store', async () => {
  const lock = new LocalLockService();
  const controllers = [await importExample('docs/recipes.md', 'HealthController')];
  const { post } = await boot({ controllers, options: { lock } });
  const check = async () => (await post({ method: 'GET', path: '/health/ready', body: null })).status;
  expect(await check()).toBe(200);
  vi.spyOn(lock, 'read').mockRejectedValue(new Error('down'));
  expect(await check()).toBe(503);
});

describe.skipIf(!urls.redis)('the BullMQ recipe', () => {
  async function start(attempts: number, payoutId = uniqueName()) {
    const { service } = await boot({ options: { lock: new RedisLockService(redisClient()), wait: 0 } });
    const processor = (await importExample('docs/jobs.md', 'payoutProcessor'))(service, { transfer: effect });
    const connection = { host: '127.0.0.1', port: Number(new URL(urls.redis!).port) };
    const queue = new Queue(uniqueName(), { connection });
    onTestFinished(() => queue.close());
    const work = (options = {}) => {
      const watched = vi.fn(processor);
      const worker = new Worker(queue.name, watched, { connection, ...options }).on('error', () => {});
      onTestFinished(() => worker.close(true));
      return watched;
    };
    const { id } = await queue.add('payout', { payoutId, amount: 1 }, { attempts, backoff: 10 });
    const ended = (state) =>
      vi.waitFor(async () => (expect(await queue.getJobState(id!)).toBe(state), (await queue.getJob(id!))!), {
        timeout: 20_000,
      });
    return { work, ended, connection, queue: queue.name };
  }

  it('finishes the job of a worker that was killed in mid-transfer, with the same key and one attempt', async () => {
    const { work, ended, connection, queue } = await start(1);
    const example = resolve('build/examples/payoutProcessor.mjs');
    writeFileSync(example, transformSync(readFileSync(example.replace(/mjs$/, 'ts')), { loader: 'ts' }).code);
    const entry = new URL('payout-worker.mjs', import.meta.url);
    const first = await spawnApp(entry, { example, url: urls.redis, connection, queue });
    onTestFinished(first.stop);
    const key = await first.ask('work');
    await first.stop();

    effect.mockResolvedValue('tr_1');
    work({ stalledInterval: 100 });
    expect((await ended('completed')).returnvalue).toBe('tr_1');
    expect(effect.mock.calls).toEqual([[1, key]]);
  });

  it('runs a job once that is delivered again while its first worker still runs', async () => {
    const { work, ended } = await start(1);
    const { pass, reached, open } = gate();
    effect.mockImplementation(() => pass().then(() => 'tr_1'));
    work({ lockDuration: 100, skipLockRenewal: true, skipStalledCheck: true, maxStalledCount: 100 });
    await reached;
    const second = work({ stalledInterval: 100, maxStalledCount: 100 });
    await vi.waitFor(() => expect(second.mock.settledResults[0]?.value?.name).toBe('DelayedError'), 20_000);
    open();
    expect((await ended('completed')).returnvalue).toBe('tr_1');
    expect(effect).toHaveBeenCalledOnce();
  });

  it.each([new OutcomeUnknownError(), new Error('down')])('asks again with the same key after %s', async (error) => {
    const { work, ended } = await start(2);
    effect.mockRejectedValueOnce(error).mockResolvedValue('tr_1');
    work();
    expect((await ended('completed')).returnvalue).toBe('tr_1');
    expect(effect.mock.calls).toEqual(Array(2).fill([1, effect.mock.calls[0]![1]]));
  });

  it.each([
    ['a final failure', () => Promise.reject(finalFailure(new UnrecoverableError('closed'))), undefined, 'closed'],
    ['a result that cannot be kept', () => new Response(), undefined, 'cannot be kept'],
    ['a key that is not valid', () => 'tr_1', 'é', 'printable ASCII'],
  ])('gives up at once after %s', async (_, transfer, payoutId, reason) => {
    const { work, ended } = await start(5, payoutId);
    effect.mockImplementation(transfer);
    work();
    expect(await ended('failed')).toMatchObject({ attemptsMade: 1, failedReason: expect.stringContaining(reason) });
  });
});
