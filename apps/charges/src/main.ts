import { createApp } from './create-app.js';

const app = await createApp({ redisUrl: process.env.REDIS_URL, databaseUrl: process.env.DATABASE_URL });
app.enableShutdownHooks();
await app.listen(process.env.PORT || 3000, '127.0.0.1');
console.log(`Swagger UI: ${await app.getUrl()}/docs`);
