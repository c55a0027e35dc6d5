// The app that is measured: the same routes, whatever protects them.
import { randomUUID } from 'node:crypto';
import { Body, Headers } from '@nestjs/common';
import { createApp } from '../test/support/plain-app.mjs';
import { serveParent } from '../test/support/process.mjs';
import { SUBJECTS } from './subjects.mjs';
import { keepTicksFast } from './ticks.mjs';

keepTicksFast();
const config = JSON.parse(process.argv[2]);
const {
  imports,
  providers,
  decorators = [],
  checkoutDecorators = [],
  checkout,
  book,
  bookDecorators = [],
} = await SUBJECTS[config.subject](config);

let charges = 0;
const charge = (body) => ({ id: `ch_${++charges}`, paid: true, ...body });

// Decorators leave their metadata on the function, so each route needs one of its own.
const routes = [
  ['charge', decorators, [Body()], (body) => charge(body)],
  ['unprotected', [], [Body()], (body) => charge(body)],
  ['book', bookDecorators, [Body()], (order) => book(order)],
  ['checkout', checkoutDecorators, [Headers('idempotency-key'), Body()], (key, order) => checkout(key, order)],
];
const app = await createApp({ platform: config.platform, imports, providers, routes });
app.useGlobalGuards({
  canActivate(context) {
    const [request] = context.getArgs();
    request.user = { id: 'cus_1' };
    return true;
  },
});

/** Resolves to the milliseconds that `action` takes. */
async function time(action) {
  const service = app.get((await import('nestjs-idempotent')).IdempotencyService);
  const start = performance.now();
  await action(service);
  return performance.now() - start;
}

const runOnce = (service, work) => service.run({ name: 'bench', key: randomUUID(), resumable: true }, work);

await serveParent(app, {
  cpu: () => process.cpuUsage().user + process.cpuUsage().system,

  timeSteps: (count, isParallel) =>
    time((service) =>
      runOnce(service, async (operation) => {
        const indexes = [...Array(count).keys()];
        const step = (index) => operation.step(`step ${index}`, () => ({ index }));
        if (isParallel) await Promise.all(indexes.map(step));
        else for (const index of indexes) await step(index);
      }),
    ),

  /** Leaves operations that have failed after a step. */
  leaveUnfinished: (count) =>
    time(async (service) => {
      const fail = (operation) => operation.step('charge', () => 1).then(() => Promise.reject(new Error('down')));
      await Promise.allSettled(Array.from({ length: count }, () => runOnce(service, fail)));
    }),

  /** Starts an operation that never ends, which keeps `AsyncLocalStorage` switched on. */
  holdOperation: () => time((service) => new Promise((begun) => runOnce(service, () => new Promise(() => begun())))),

  timeList: (expected) =>
    time(async (service) => {
      const { records } = await service.list();
      if (records.length !== expected) throw new Error(`list() found ${records.length} of ${expected} records.`);
    }),
});
