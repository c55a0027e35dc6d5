// What protects the measured app. `checkout(key, order)` runs three steps as one durable call.
import { Cluster } from 'ioredis';
import { decorateMethod, storeAt } from '../test/support/plain-app.mjs';

async function threeSteps(order, step) {
  const payment = await step('charge', () => ({ id: 'ch_1', amount: order.amount }));
  await step('record', () => ({ row: 1 }));
  await step('ship', () => ({ parcel: 'pa_1' }));
  return payment;
}

export const SUBJECTS = {
  none: async () => ({}),

  async ours({ url, isCluster }) {
    const { currentOperation, Durable, IdempotencyModule, Idempotent, RedisLockService } =
      await import('nestjs-idempotent');
    class Checkout {
      pay(order) {
        return threeSteps(order, (name, work) => currentOperation().step(name, work));
      }
    }
    decorateMethod(Checkout, 'pay', Durable('checkout'));
    const checkout = new Checkout();
    const lock = isCluster ? new RedisLockService(new Cluster([url])) : await storeAt(url);
    return {
      imports: [IdempotencyModule.forRoot({ lock })],
      providers: [{ provide: Checkout, useValue: checkout }],
      decorators: [Idempotent()],
      checkoutDecorators: [Idempotent({ resumable: true })],
      checkout: (_key, order) => checkout.pay(order),
    };
  },

  async peer({ url }) {
    const { NodeIdempotencyModule, Idempotent } = await import('@node-idempotency/nestjs');
    const module = NodeIdempotencyModule.forRootAsync({ storage: { adapter: 'redis', options: { url } } });
    return { imports: [module], decorators: [Idempotent({ enforceIdempotency: true })] };
  },

  async dbos({ url }) {
    const { DBOS } = await import('@dbos-inc/dbos-sdk');
    const step = (name, work) => DBOS.runStep(async () => work(), { name });
    const workflow = DBOS.registerWorkflow((order) => threeSteps(order, step), { name: 'checkout' });
    DBOS.setConfig({ name: 'bench', systemDatabaseUrl: url, logLevel: 'error' });
    await DBOS.launch();
    return { checkout: (key, order) => DBOS.withNextWorkflowID(key, () => workflow(order)) };
  },
};
