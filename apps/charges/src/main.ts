import { createApp } from './create-app.js';

const app = await createApp({
  redisUrl: process.env.REDIS_URL,
  databaseUrl: process.env.DATABASE_URL,
  // Longer than the default of one minute, which leaves time to settle a stuck operation in the console.
  idempotency: { recovery: { after: 15 * 60_000 } },
});
app.enableShutdownHooks();
await app.listen(process.env.PORT || 3000, '127.0.0.1');

const url = await app.getUrl();
console.log(`
Swagger UI: ${url}/docs
Console:    ${url}/api/console (user "operator", password "demo")

To leave an operation stuck for the console, send this once:

  curl ${url}/api/charges \\
    -H 'Authorization: Bearer sk_test_demo' -H 'Idempotency-Key: stuck-1' -H 'Content-Type: application/json' \\
    -d '{"amount":4900,"currency":"usd","source":"pm_card_timeout"}'
`);
