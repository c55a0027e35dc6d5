// One app, on either release. It notes each effect in a ledger file. The header `x-then` says what follows the charge.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { Get, Header, Headers, HttpCode, HttpException, StreamableFile } from '@nestjs/common';
import { createApp, decorateMethod, storeAt } from '../support/plain-app.mjs';
import { serveParent } from '../support/process.mjs';

const { library, platform, url, ledger, isEncrypted, options } = JSON.parse(process.argv[2]);
const { CurrentOperation, currentOperation, Durable, finalFailure, IdempotencyModule, IdempotencyService, Idempotent } =
  await import(library);
const gate = new EventEmitter();

function note(headers, effect, key) {
  appendFileSync(ledger, `${JSON.stringify({ order: headers['idempotency-key'], effect, key })}\n`);
  return { id: randomUUID(), note: 'café ☕\n' };
}

async function carryOn({ 'x-then': then }) {
  if (then === 'hold') await once(gate, 'open');
  if (then === 'fail') throw new HttpException('The warehouse is down.', 502);
  if (then === 'decline') throw new HttpException(`Declined as ${randomUUID()}`, 422);
  if (then === 'give up') throw finalFailure(new Error('The account is closed.'));
}

async function plain(headers) {
  const charge = note(headers, 'charge');
  await carryOn(headers);
  return charge;
}

/** 0.1.0 ignores the `undo`. */
async function steps(headers, operation) {
  const charge = await operation.step('charge', (key) => note(headers, 'charge', key), {
    undo: (_charge, key) => note(headers, 'refund', key),
  });
  await operation.step('ship', (key) => (note(headers, 'ship', key), carryOn(headers)));
  return charge;
}

/** A later attempt gets the first one's arguments, so only the process that they name obeys their `x-then`. */
class Checkout {
  pay({ 'x-then': then, ...headers }, pid) {
    return steps({ ...headers, 'x-then': pid === process.pid ? then : undefined }, currentOperation());
  }
}
if (Durable) decorateMethod(Checkout, 'pay', Durable('checkout'));

/** The route that 0.1.0 has as plain steps has become durable. */
const durable = (headers, operation) =>
  Durable ? new Checkout().pay(headers, process.pid) : steps(headers, operation);

const job = (headers) =>
  service
    .run({ name: 'job', key: headers['idempotency-key'] }, () => plain(headers))
    .catch(({ message, code }) => ({ error: code ?? message }));

const file = (headers) =>
  new StreamableFile(Buffer.concat([Buffer.from([0, 255]), Buffer.from(note(headers, 'charge').id)]), {
    type: 'image/png',
    disposition: 'inline',
  });

const encryption = isEncrypted ? { keys: [Buffer.alloc(32, 7)] } : undefined;
const lock = await storeAt(url, library);
const app = await createApp({
  platform,
  imports: [IdempotencyModule.forRoot({ lock, encryption, wait: 0, storeTimeout: 30_000, ...options })],
  providers: [Checkout],
  routes: [
    ['plain', [Idempotent(), Header('location', '/charges/1')], [Headers()], plain],
    ['patient', [Idempotent({ name: 'POST /plain', wait: 60_000 })], [Headers()], (headers) => plain(headers)],
    ['text', [Idempotent()], [Headers()], (headers) => JSON.stringify(note(headers, 'charge'), null, 2)],
    ['empty', [Idempotent(), HttpCode(204)], [Headers()], (headers) => void note(headers, 'charge')],
    ['file', [Idempotent()], [Headers()], file],
    ['report', [Idempotent(), Get('report')], [Headers()], (headers) => plain(headers)],
    ['steps', [Idempotent({ resumable: true })], [Headers(), CurrentOperation()], steps],
    ['durable', [Idempotent({ resumable: true })], [Headers(), CurrentOperation()], durable],
    ['job', [], [Headers()], job],
  ],
});
const service = app.get(IdempotencyService);

function authenticate(request, _response, next) {
  if (request.headers['x-user']) request.user = JSON.parse(request.headers['x-user']);
  next();
}
if (platform === 'fastify') app.getHttpAdapter().getInstance().addHook('onRequest', authenticate);
else app.use(authenticate);

await serveParent(app, {
  open: () => gate.emit('open'),
  inspect: (route, key) => service.inspect({ route, key }),
  resume: (route, key) => service.resume({ route, key }),
});
