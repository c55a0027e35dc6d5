import { createApp } from './create-app.js';
import { makeStuckOrders } from './stuck-orders.js';

const stuckOrders = Number(process.env.STUCK_ORDERS || 0);
if (!Number.isSafeInteger(stuckOrders) || stuckOrders < 0) throw new Error('STUCK_ORDERS must be a whole number.');

const app = await createApp({
  redisUrl: process.env.REDIS_URL,
  databaseUrl: process.env.DATABASE_URL,
  // Longer than the default of one minute, which leaves time to settle a stuck operation in the console.
  idempotency: { recovery: { after: 15 * 60_000 } },
});
app.enableShutdownHooks();
await app.listen(process.env.PORT || 3000, '127.0.0.1');

if (stuckOrders > 0) console.log(`Placing ${stuckOrders} orders while the warehouse is down…`);
await makeStuckOrders(app, stuckOrders);

const url = await app.getUrl();
console.log(`
Swagger UI: ${url}/docs
Console:    ${url}/api/console (user "operator", password "demo")

To see a replay, send this twice:

  curl -i ${url}/api/charges \\
    -H 'Authorization: Bearer sk_test_demo' -H 'Idempotency-Key: charge-1' -H 'Content-Type: application/json' \\
    -d '{"amount":4900,"currency":"usd","source":"pm_card_visa"}'

To leave an operation stuck for the console, send this once:

  curl ${url}/api/charges \\
    -H 'Authorization: Bearer sk_test_demo' -H 'Idempotency-Key: stuck-1' -H 'Content-Type: application/json' \\
    -d '{"amount":4900,"currency":"usd","source":"pm_card_timeout"}'

For what an outage leaves behind, start with STUCK_ORDERS=5000.
`);
