// An app with one way in, protected or not. Every call asks for some rows, and gets them as its result.
import 'reflect-metadata';
import { randomBytes, randomUUID } from 'node:crypto';
import { Body, Controller } from '@nestjs/common';
import { createApp, decorateMethod, storeAt } from '../test/support/plain-app.mjs';
import { serveParent } from '../test/support/process.mjs';
import { callInLoops } from './loops.mjs';
import { keepTicksFast } from './ticks.mjs';

const SCHEMA = `
  type Row { id: Int!, sku: String!, name: String!, price: Float!, quantity: Int!, isPaid: Boolean! }
  type Query { isUp: Boolean }
  type Mutation { order(count: Int!): [Row!]! }`;

keepTicksFast();
const { way, url, isEncrypted, messagePort } = JSON.parse(process.argv[2]);
const library = url && (await import('nestjs-idempotent'));

function rows(count) {
  return Array.from({ length: count }, (_, id) => ({
    id,
    sku: `sku_${id}`,
    name: 'Blue widget, large',
    price: id * 7 + 0.5,
    quantity: id % 9,
    isPaid: true,
  }));
}

const protection = (options) => (library ? [library.Idempotent(options)] : []);

/** A class whose method `order` has these decorators, and `parameter` on its one argument. */
function orderTaker(decorators, parameter) {
  class Orders {
    order({ count }) {
      return rows(count);
    }
  }
  parameter(Orders.prototype, 'order', 0);
  for (const decorator of decorators) decorateMethod(Orders, 'order', decorator);
  return Orders;
}

/** What each way in adds to the app. */
const WAYS = {
  route: () => ({ routes: [['order', protection(), [Body()], ({ count }) => rows(count)]] }),

  step() {
    const inStep = ({ count }) => library.currentOperation().step('order', (_key) => rows(count));
    const handler = library ? inStep : async ({ count }) => rows(count);
    return { routes: [['order', protection({ resumable: true }), [Body()], handler]] };
  },

  async mutation() {
    const { Args, GraphQLModule, Mutation, Resolver } = await import('@nestjs/graphql');
    const { MercuriusDriver } = await import('@nestjs/mercurius');
    const Orders = orderTaker([...protection(), Mutation('order')], Args());
    Resolver()(Orders);
    return {
      imports: [GraphQLModule.forRoot({ driver: MercuriusDriver, typeDefs: SCHEMA, path: '/order' })],
      providers: [Orders],
    };
  },

  async message() {
    const { MessagePattern, Payload } = await import('@nestjs/microservices');
    const Orders = orderTaker([...protection(), MessagePattern('order')], Payload());
    Controller()(Orders);
    return { controllers: [Orders] };
  },

  job: () => ({}),
};

const { imports = [], routes = [], ...members } = await WAYS[way]();
if (library) {
  const encryption = isEncrypted ? { keys: [randomBytes(32)] } : undefined;
  imports.push(library.IdempotencyModule.forRoot({ lock: await storeAt(url), encryption }));
}
const app = await createApp({ imports, routes, ...members });
if (way === 'message') {
  app.connectMicroservice({ options: { host: '127.0.0.1', port: messagePort } });
  await app.startAllMicroservices();
}

await serveParent(app, {
  cpu: () => process.cpuUsage().user + process.cpuUsage().system,

  /** A job has no transport, so its twin does the least that a queue would: it writes the result as JSON. */
  runJobs(count, seconds) {
    const service = library && app.get(library.IdempotencyService);
    const work = async () => rows(count);
    const job = service ? () => service.run({ name: 'order', key: randomUUID() }, work) : work;
    return callInLoops(async () => JSON.stringify(await job()), seconds);
  },
});
