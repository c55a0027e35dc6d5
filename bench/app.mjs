// The app that is measured: the same routes with no protection, with this package, or with the peer.
import { setTimeout as sleep } from 'node:timers/promises';
import { Body } from '@nestjs/common';
import { createApp, storeAt } from '../test/support/plain-app.mjs';
import { serveParent } from '../test/support/process.mjs';

const { subject, platform, url, countsCalls } = JSON.parse(process.argv[2]);
const storeCalls = {};

const SUBJECTS = {
  none: async () => ({ imports: [], decorators: [] }),

  async ours() {
    const { IdempotencyModule, Idempotent } = await import('nestjs-idempotent');
    const lock = await storeAt(url);
    for (const method of countsCalls ? ['claim', 'read', 'extend', 'finish', 'remove', 'takeOver'] : []) {
      const original = lock[method].bind(lock);
      lock[method] = (...args) => ((storeCalls[method] = (storeCalls[method] ?? 0) + 1), original(...args));
    }
    return { imports: [IdempotencyModule.forRoot({ lock })], decorators: [Idempotent()] };
  },

  async peer() {
    const { NodeIdempotencyModule, Idempotent } = await import('@node-idempotency/nestjs');
    const module = NodeIdempotencyModule.forRootAsync({ storage: { adapter: 'redis', options: { url } } });
    return { imports: [module], decorators: [Idempotent({ enforceIdempotency: true })] };
  },
};

let charges = 0;
const charge = (body) => ({ id: `ch_${++charges}`, paid: true, ...body });
const slow = (body) => sleep(body.takes).then(() => charge(body));
const sized = ({ responseItems = 0 }) =>
  Array.from({ length: responseItems }, (_, id) => ({ id, text: 'x'.repeat(78) }));

const { imports, decorators } = await SUBJECTS[subject]();
const routes = [charge, slow, sized].map((handler) => [handler.name, decorators, [Body()], handler]);
const app = await createApp({ platform, imports, routes });
app.useGlobalGuards({ canActivate: (context) => Boolean((context.getArgByIndex(0).user = { id: 'cus_1' })) });

await serveParent(app, {
  cpu: () => process.cpuUsage().user + process.cpuUsage().system,
  storeCalls: () => storeCalls,

  /** Stores records of the benchmark's size, faster than HTTP could. */
  async fill(count) {
    const { IdempotencyService } = await import('nestjs-idempotent');
    const service = app.get(IdempotencyService);
    let key = 0;
    const writer = async () => {
      while (key < count) await service.run({ name: 'fill', key: key++ }, () => 'x'.repeat(190));
    };
    await Promise.all(Array.from({ length: 256 }, writer));
  },
});
