// Starts the app, mistreats it as a real network would, and checks what the processor really charged.
import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { idempotentFetch } from 'nestjs-idempotent/client';
import { SimulatedProcessor } from './charges/simulated-processor.js';
import { createApp } from './create-app.js';

const app = await createApp({ redisUrl: process.env.REDIS_URL, databaseUrl: process.env.DATABASE_URL }, ['error']);
let repliesToLose = 0;
app.use((request: IncomingMessage, response: ServerResponse, next: () => void) => {
  if (repliesToLose > 0) {
    repliesToLose--;
    response.end = (): ServerResponse => {
      console.log('   the card is charged, and the connection drops before the reply');
      request.socket.destroy();
      return response;
    };
  }
  next();
});
await app.listen(0, '127.0.0.1');

const url = `${await app.getUrl()}/api/charges`;
const processor = app.get(SimulatedProcessor);
const headers = { authorization: `Bearer sk_test_${randomUUID()}`, 'content-type': 'application/json' };

interface Reply {
  status: number;
  isReplay: boolean;
  body: { id?: string; code?: string };
}

async function charge(key: string, amount: number, source: string, attempts = 3): Promise<Reply> {
  const body = JSON.stringify({ amount, currency: 'usd', source });
  const response = await idempotentFetch(url, { method: 'POST', headers, body }, { key, attempts });
  return {
    status: response.status,
    isReplay: response.headers.has('idempotent-replayed'),
    body: (await response.json()) as Reply['body'],
  };
}

function report(isRight: boolean, text: string): void {
  console.log(`   ${text}${isRight ? '' : '  <-- WRONG'}`);
  if (!isRight) process.exitCode = 1;
}

console.log('1. A lost reply');
repliesToLose = 1;
const retried = await charge('order-1', 4900, 'pm_card_visa');
report(
  retried.status === 201 && retried.isReplay,
  `idempotentFetch retries: ${retried.status} ${retried.body.id}, replayed: ${retried.isReplay}`,
);

console.log('2. Twenty duplicates at once');
const duplicates = await Promise.all(Array.from({ length: 20 }, () => charge('order-2', 1500, 'pm_card_slow')));
const ids = new Set(duplicates.map(({ body }) => body.id));
const replays = duplicates.filter(({ isReplay }) => isReplay).length;
report(ids.size === 1 && replays === 19, `${replays} wait for the first and get its answer: ${[...ids].join(', ')}`);

console.log('3. The first key again, for another amount');
const reused = await charge('order-1', 100, 'pm_card_visa');
report(reused.status === 422, `${reused.status} ${reused.body.code}`);

console.log('4. A 502 before the card is charged');
const failed = await charge('order-3', 2500, 'pm_card_fails_once', 1);
const recovered = await charge('order-3', 2500, 'pm_card_fails_once');
report(
  failed.status === 502 && recovered.status === 201,
  `${failed.status}, then the same key runs again: ${recovered.status} ${recovered.body.id}`,
);

console.log('What the simulated processor really charged');
for (const { id, amount, currency } of processor.payments)
  console.log(`   ${id}  ${(amount / 100).toFixed(2)} ${currency}`);
const amounts = processor.payments.map(({ amount }) => amount);
report(
  amounts.join() === '4900,1500,2500' && processor.calls === 4,
  `${amounts.length} charges for 3 orders, from ${processor.calls} calls (one was the 502)`,
);

await app.close();
