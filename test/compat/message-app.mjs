// A microservice on any release, whose handler answers with a new result of the `kind` that it is asked for.
import { randomUUID } from 'node:crypto';
import { Controller } from '@nestjs/common';
import { MessagePattern, Payload } from '@nestjs/microservices';
import { createApp, decorateMethod, storeAt } from '../support/plain-app.mjs';
import { serveParent } from '../support/process.mjs';

const { library, url, port } = JSON.parse(process.argv[2]);
const { IdempotencyModule, Idempotent } = await import(library);

const RESULTS = {
  object: () => ({ id: randomUUID(), rows: [{ note: 'café ☕\n', price: 0.5, paid: null }] }),
  list: () => [randomUUID(), [1]],
  text: () => randomUUID(),
  dated: () => ({ id: randomUUID(), at: new Date() }),
};

class Payments {
  pay({ kind }) {
    return RESULTS[kind]();
  }
}
Payload()(Payments.prototype, 'pay', 0);
for (const decorator of [Idempotent(), MessagePattern('pay')]) decorateMethod(Payments, 'pay', decorator);
Controller()(Payments);

const imports = [IdempotencyModule.forRoot({ lock: await storeAt(url, library) })];
const app = await createApp({ imports, controllers: [Payments], routes: [] });
app.connectMicroservice({ options: { host: '127.0.0.1', port } });
await app.startAllMicroservices();
await serveParent(app);
