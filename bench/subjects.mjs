// What protects the measured app. `checkout(key, order)` runs three steps as one durable call.
import { Cluster } from 'ioredis';
import { decorateMethod, storeAt } from '../test/support/plain-app.mjs';

async function threeSteps(order, step) {
  const payment = await step('charge', () => ({ id: 'ch_1', amount: order.amount }));
  await step('record', () => ({ row: 1 }));
  await step('ship', () => ({ parcel: 'pa_1' }));
  return payment;
}

/** A pool on a server that has the table `bookings`, and the ways to take a connection and to insert a row. */
async function sqlDatabaseAt(url) {
  const isMysql = url.startsWith('mysql');
  const driver = await import(isMysql ? 'mysql2/promise' : 'pg');
  const pool = isMysql ? driver.createPool(url) : new driver.default.Pool({ connectionString: url });
  await pool.query('create table bookings (amount integer)');
  async function insertBooking(db, { amount }) {
    await db.query(`insert into bookings values (${isMysql ? '?' : '$1'})`, [amount]);
    return { booked: true };
  }
  return { pool, isMysql, insertBooking, connect: () => (isMysql ? pool.getConnection() : pool.connect()) };
}

export const SUBJECTS = {
  none: async () => ({}),

  /** The unprotected twin of `atomic`. */
  async transaction({ url }) {
    const { connect, insertBooking } = await sqlDatabaseAt(url);
    async function book(order) {
      const db = await connect();
      await db.query('begin');
      const booking = await insertBooking(db, order);
      await db.query('commit');
      db.release();
      return booking;
    }
    return { book };
  },

  async atomic({ url }) {
    const { currentOperation, IdempotencyModule, Idempotent, MysqlLockService, PostgresLockService } =
      await import('nestjs-idempotent');
    const { pool, isMysql, insertBooking } = await sqlDatabaseAt(url);
    const lock = isMysql ? new MysqlLockService(pool) : new PostgresLockService(pool);
    return {
      imports: [IdempotencyModule.forRoot({ lock })],
      bookDecorators: [Idempotent({ atomic: true })],
      book: (order) => insertBooking(currentOperation().db, order),
    };
  },

  async ours({ url, isCluster, options }) {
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
      imports: [IdempotencyModule.forRoot({ lock, ...options })],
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
