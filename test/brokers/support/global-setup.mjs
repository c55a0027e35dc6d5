// Starts the brokers that the test files share.
import { startRedis } from '../../support/servers.mjs';
import { missingBrokers, startMosquitto, startNats, startRabbitMq } from './servers.mjs';

export default async function setup({ provide }) {
  const missing = missingBrokers();
  if (missing.length > 0) throw new Error(`These tests need real brokers: apt install ${missing.join(' ')}`);

  const [rabbitmq, nats, mqtt, redis] = await Promise.all([
    startRabbitMq(),
    startNats(),
    startMosquitto(),
    startRedis(),
  ]);
  provide('urls', { rabbitmq: rabbitmq.url, nats: nats.url, mqtt: mqtt.url, redis: redis.url });
  return () => Promise.all([rabbitmq, nats, mqtt, redis].map((server) => server.stop()));
}
