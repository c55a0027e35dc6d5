// One instance of the app under test. Its effects go to a ledger file, which outlives it.
import { randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { BadGatewayException, Body, Headers } from '@nestjs/common';
import { CurrentOperation, IdempotencyModule, Idempotent } from 'nestjs-idempotent';
import { createApp, storeAt } from '../support/plain-app.mjs';
import { serveParent } from '../support/process.mjs';

const { url, ledger, lease, isProtected } = JSON.parse(process.argv[2]);

/** A call to a downstream API, which takes calls with one key as one effect. Each call has a result of its own. */
async function call(order, effect, key, saw) {
  await sleep(order.pause);
  appendFileSync(ledger, `${JSON.stringify({ order: order.id, effect, key, saw })}\n`);
  await sleep(order.pause);
  return randomUUID();
}

function failIfAsked(headers) {
  if (headers['x-fail']) throw new BadGatewayException();
}

async function plain(order, headers) {
  failIfAsked(headers);
  return { charge: await call(order, 'charge', randomUUID()) };
}

async function steps(order, headers, operation = { step: (_name, work) => work(randomUUID()) }) {
  const charge = await operation.step('charge', (key) => call(order, 'charge', key));
  failIfAsked(headers);
  const after = (effect) => operation.step(effect, (key) => call(order, effect, key, charge));
  const [mail, ship] = await Promise.all([after('mail'), after('ship')]);
  return { charge, mail, ship };
}

async function transaction(order, headers, operation) {
  const row = await operation.transaction('book', async (db) => {
    const { rows } = await db.query('insert into bookings (order_id) values ($1) returning id', [order.id]);
    await sleep(order.pause);
    return rows[0].id;
  });
  failIfAsked(headers);
  await sleep(order.pause);
  return { row };
}

const routeFor = (handler, resumable) =>
  isProtected
    ? [handler.name, [Idempotent({ resumable })], [Body(), Headers(), CurrentOperation()], handler]
    : [handler.name, [], [Body(), Headers()], handler];

const imports = [IdempotencyModule.forRoot({ lock: await storeAt(url), lease, wait: lease, storeTimeout: lease })];
await serveParent(
  await createApp({ imports, routes: [routeFor(plain, false), routeFor(steps, true), routeFor(transaction, true)] }),
);
