import { PassThrough, Readable } from 'node:stream';
import { finished, pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { BadGatewayException, HttpException, Res, UseInterceptors } from '@nestjs/common';
import { currentOperation } from 'nestjs-idempotent';
import { delayWhen, of, timeout } from 'rxjs';
import { describe, expect, it, vi } from 'vitest';
import { boot, gate, hangUp, newCharge, onPlatforms, route } from '../support/app.js';

const rawOf = (response) => response.raw ?? response;

onPlatforms((platform) => {
  /** The client hangs up while the handler waits at `pass`. Then the handler goes on. */
  async function afterHangUp(work, settings, request = {}) {
    const { pass, reached, open } = gate();
    const operations: any[] = [];
    const handler = vi.fn((res) => {
      operations.push(currentOperation());
      return work(pass, res);
    });
    const app = await boot({ platform, controllers: [route(handler, settings)] });
    await hangUp(app, reached, request);
    open();
    return { ...app, handler, operation: operations[0] };
  }

  const FAILURES = Object.entries({
    'lets the error through': (error) => Promise.reject(error),
    'throws a 502': () => Promise.reject(new BadGatewayException()),
    'sends a 502': (_, res) => void res.status(502).send('failed'),
  });

  describe.each(FAILURES)('a handler whose client has hung up, and which %s', (_, fail) => {
    const settings = { params: [Res()], options: { lease: 200 } };

    it.each(
      Object.entries({
        'a pipeline from a stream': (pass, raw) => pass().then(() => pipeline(Readable.from(['done']), raw)),
        'a pipeline from a list': (pass, raw) => pass().then(() => pipeline(['done'], raw)),
        'its wait for the end of the response': (pass, raw) => Promise.all([finished(raw), pass()]),
        'its own look at the connection': (pass, raw) =>
          pass().then(() => raw.destroyed && Promise.reject(new Error('gone'))),
      }),
    )('does not run again after the hang-up has failed %s', async (_, respond) => {
      const app = await afterHangUp(
        (pass, res) => respond(pass, rawOf(res)).catch((error) => fail(error, res)),
        settings,
      );
      const retry = await app.post();
      expect(app.handler).toHaveBeenCalledOnce();
      // Before Node 24, a pipeline still writes to a closed response.
      expect(retry.json?.code ?? retry.text).toMatch(/^(idempotency_outcome_unknown|done)$/);
    });

    it('runs again after a failure that the response had no part in', async () => {
      const app = await afterHangUp((pass, res) => pass().then(() => fail(new Error('down'), res)), settings);
      await app.post();
      expect(app.handler).toHaveBeenCalledTimes(2);
    });
  });

  it('does not run a passthrough handler again that returns a 502 at the sight of a hang-up', async () => {
    const work = async (pass, res) => {
      await pass();
      if (rawOf(res).destroyed) res.status(502);
      return 'done';
    };
    const app = await afterHangUp(work, { params: [Res({ passthrough: true })] });
    expect((await app.post()).json).toMatchObject({ code: 'idempotency_outcome_unknown' });
  });

  describe.each(
    Object.entries({
      'lets the error through': (error) => Promise.reject(error),
      'throws a 502': () => Promise.reject(new BadGatewayException()),
      'wraps the error': (cause) => Promise.reject(new Error('The download failed.', { cause })),
    }),
  )('a handler that has found the response without @Res(), and which %s', (_, fail) => {
    let raw;
    const findResponse = (context, next) => {
      raw = rawOf(context.getArgByIndex(1));
      return next.handle();
    };
    const settings = { use: [UseInterceptors({ intercept: findResponse })], options: { lease: 200 } };

    it.each(
      Object.entries({
        'a pipeline': (pass) => pass().then(() => pipeline(Readable.from(['done']), raw)),
        'its wait for the end of the response': (pass) => Promise.all([finished(raw), pass()]),
        'its own look at the connection': (pass) =>
          pass().then(() => raw.destroyed && Promise.reject(new Error('gone'))),
      }),
    )('does not run again after the hang-up has failed %s', async (_, respond) => {
      const app = await afterHangUp((pass) => respond(pass).catch(fail), settings);
      await app.post();
      expect(app.handler).toHaveBeenCalledOnce();
    });

    it('runs again after a failure that the response had no part in', async () => {
      const app = await afterHangUp((pass) => pass().then(() => fail(new Error('down'))), settings);
      await app.post();
      expect(app.handler).toHaveBeenCalledTimes(2);
    });
  });

  it('leaves the response as it is if the client hangs up after the handler has ended', async () => {
    const { pass, reached } = gate();
    let raw;
    const holdResult = (context, next) => {
      raw = rawOf(context.getArgByIndex(1));
      return next.handle().pipe(delayWhen(pass));
    };
    const controller = route(newCharge, { use: [UseInterceptors({ intercept: holdResult })] });
    await hangUp(await boot({ platform, controllers: [controller] }), reached);
    await vi.waitFor(() => expect(raw.destroyed).toBe(true));
    expect(Object.getOwnPropertyDescriptor(raw, 'destroyed')).toMatchObject({ value: true });
  });

  describe('a hang-up in the middle of a pipeline', () => {
    async function* twoParts(pass) {
      yield 'do';
      await pass();
      await sleep(50);
      yield 'ne';
    }

    it.each(FAILURES)('ends a handler whose transform has lost its source, and which %s', async (_, fail) => {
      const ended = vi.fn();
      const work = (pass, res) =>
        pipeline(Readable.from(twoParts(pass)), new PassThrough(), rawOf(res))
          .finally(ended)
          .catch((error) => fail(error, res));
      const app = await afterHangUp(work, { params: [Res()] });
      await vi.waitFor(() => expect(ended).toHaveBeenCalled(), 10_000);
      expect((await app.post()).json).toMatchObject({ code: 'idempotency_outcome_unknown' });
      expect(app.handler).toHaveBeenCalledOnce();
    });

    it('still stores the body of a transform that is fed from outside the pipeline', async () => {
      async function* slowly(pass) {
        yield 'd';
        await pass();
        for (const letter of 'one') yield await sleep(800, letter);
      }
      // Before Node 24, the pipeline rejects at the hang-up. A handler that threw that error would have no answer.
      const work = (pass, res) =>
        void pipeline(Readable.from(slowly(pass)).pipe(new PassThrough()), rawOf(res)).catch(() => {});
      const app = await afterHangUp(work, { params: [Res()], options: { wait: 10_000 } });
      expect((await app.post()).text).toBe('done');
    });
  });

  it('stores the refusal of a handler that listens for a hang-up', async () => {
    const work = async (pass, res) => {
      rawOf(res).once('close', () => {});
      await pass();
      throw new HttpException('declined', 402);
    };
    const app = await afterHangUp(work, { params: [Res({ passthrough: true })] });
    expect((await app.post()).status).toBe(402);
    expect(app.handler).toHaveBeenCalledOnce();
  });

  describe('a request with no key', () => {
    const options = { required: false };
    const expectToEnd = (operation) => vi.waitFor(() => expect(operation.hasEnded).toBe(true), 5000);

    it.each([
      ['returns', [], (pass) => pass().then(newCharge)],
      ['throws', [], (pass) => pass().then(() => Promise.reject(new Error('down')))],
      ['has returned a stream', [], (pass) => Readable.from(once(pass))],
      ['sends', [Res()], (pass, res) => pass().then(() => void res.send('done'))],
      ['sends from a callback', [Res()], (pass, res) => void pass().then(() => res.send('done'))],
    ])('ends its operation after a hang-up, if the handler %s', async (_, params, work) => {
      const { operation } = await afterHangUp(work, { params, options }, { key: null });
      await expectToEnd(operation);
    });

    it('ends its operation after maxRunTime, if the client has hung up and the handler sends nothing', async () => {
      const settings = { params: [Res()], options: { ...options, lease: 100, maxRunTime: 200 } };
      const { operation } = await afterHangUp((pass) => pass(), settings, { key: null });
      await expectToEnd(operation);
    });

    it('runs the steps that an @Res() handler calls from a callback after a hang-up', async () => {
      const ship = vi.fn();
      const work = (pass, res) =>
        void pass()
          .then(() => currentOperation().step('ship', ship))
          .then(() => res.send('done'));
      const { operation } = await afterHangUp(work, { params: [Res()], options }, { key: null });
      await expectToEnd(operation);
      expect(ship).toHaveBeenCalledOnce();
    });

    it('ends its operation once a handler that has outlived a timeout is done', async () => {
      const { pass, open } = gate();
      let operation;
      const handler = () => {
        operation = currentOperation();
        return pass();
      };
      const giveUp = timeout({ each: 50, with: () => of('pending') });
      const use = [UseInterceptors({ intercept: (_, next) => next.handle().pipe(giveUp) })];
      const { post } = await boot({ platform, controllers: [route(handler, { use, options })] });
      await post({ key: null });
      expect(operation.hasEnded).toBe(false);
      open();
      await expectToEnd(operation);
    });
  });
});

async function* once(pass) {
  await pass();
  yield 'done';
}
