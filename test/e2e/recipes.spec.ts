import { Queue, Worker } from 'bullmq';
import { OutcomeUnknownError, RedisLockService } from 'nestjs-idempotent';
import { beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { boot, gate } from '../support/app.js';
import { importExample } from '../support/docs.js';
import { redisClient, uniqueName, urls } from '../support/stores.js';

const effect = vi.fn();
beforeEach(() => void effect.mockReset());

describe.skipIf(!urls.redis)('in a BullMQ worker', () => {
  async function start() {
    const { service } = await boot({ options: { lock: new RedisLockService(redisClient()), wait: 0 } });
    const processor = (await importExample('docs/jobs.md', 'payoutProcessor'))(service, { transfer: effect });
    const connection = { host: '127.0.0.1', port: Number(new URL(urls.redis!).port) };
    const queue = new Queue(uniqueName(), { connection });
    onTestFinished(() => queue.close());
    const work = (options = {}) => {
      const worker = new Worker(queue.name, processor, { connection, ...options }).on('error', () => {});
      onTestFinished(() => worker.close(true));
      return worker;
    };
    const { id } = await queue.add('payout', { payoutId: uniqueName(), amount: 1 }, { attempts: 100, backoff: 50 });
    const ended = (state) =>
      vi.waitFor(async () => (expect(await queue.getJobState(id!)).toBe(state), queue.getJob(id!)), {
        timeout: 20_000,
      });
    return { work, ended };
  }

  it('runs a job once that is delivered again because its first worker stalled', async () => {
    const { work, ended } = await start();
    const { pass, reached, open } = gate();
    effect.mockImplementation(() => pass().then(() => 'tr_1'));
    work({ lockDuration: 100, skipLockRenewal: true, skipStalledCheck: true });
    await reached;
    const refusal = await new Promise<any>((resolve) =>
      work({ stalledInterval: 100 }).once('failed', (_job, error) => resolve(error)),
    );
    expect(refusal).toMatchObject({ code: 'idempotency_in_progress', retryable: true });
    open();
    expect((await ended('completed')).returnvalue).toBe('tr_1');
    expect(effect).toHaveBeenCalledOnce();
  });

  it('gives up on a job whose outcome is unknown', async () => {
    const { work, ended } = await start();
    effect.mockRejectedValue(new OutcomeUnknownError());
    work();
    expect((await ended('failed')).attemptsMade).toBe(1);
  });
});
