import { describe, expect, it, onTestFinished } from 'vitest';
import { expectError, expectReplay, send } from '../../../test/support/app.js';
import { uniqueName, urls } from '../../../test/support/stores.js';
import { SimulatedProcessor } from './charges/simulated-processor.js';
import { createApp } from './create-app.js';

async function start(backends, customer = uniqueName()) {
  const app = await createApp(backends, false);
  onTestFinished(() => app.close());
  await app.listen(0, '127.0.0.1');
  const call = (path, request) =>
    send(app.getHttpServer().address().port, {
      path,
      headers: { authorization: `Bearer sk_test_${customer}` },
      ...request,
    });
  const charge = (key, source, amount = 4900) =>
    call('/api/charges', { key, body: { amount, currency: 'usd', source } });
  const list = async () => (await call('/api/charges', { method: 'GET', body: null })).json;
  return { call, charge, list, customer, processor: app.get(SimulatedProcessor) };
}

for (const [name, backends] of Object.entries({
  memory: {},
  Redis: { redisUrl: urls.redis },
  PostgreSQL: { databaseUrl: urls.postgres },
})) {
  describe.skipIf(Object.values(backends).includes(undefined))(`the demo on ${name}`, () => {
    it('charges and refunds once, for one customer', async () => {
      const { call, charge, list } = await start(backends);
      expect((await charge('a', 'pm_card_visa', -1)).status).toBe(400);
      const first = await charge('a', 'pm_card_visa');
      expectReplay(await charge('a', 'pm_card_visa'), first);
      const refund = { key: 'a', body: { charge: first.json.id } };
      const refunded = await call('/api/refunds', refund);
      expectReplay(await call('/api/refunds', refund), refunded);
      expect(await list()).toEqual([{ ...first.json, refunded: true }]);
      expect(
        (await call('/api/refunds', { ...refund, headers: { authorization: 'Bearer sk_test_other' } })).status,
      ).toBe(404);
      expect((await call('/api/refunds', { ...refund, headers: {} })).status).toBe(401);
    });

    it('keeps a decline, retries a 502, and finishes a charge that timed out', async () => {
      const { charge, list, processor } = await start(backends);
      const twice = async (source) => [await charge(source, source), await charge(source, source)];
      expect(await twice('pm_card_declined')).toMatchObject([{ status: 402 }, { status: 402 }]);
      expect(await twice('pm_card_fails_once')).toMatchObject([{ status: 502 }, { status: 201 }]);
      const [timedOut, resumed] = await twice('pm_card_timeout');
      expectError(timedOut, 500, 'outcome_unknown');
      expect([resumed.status, processor.payments.length, (await list()).length]).toEqual([201, 2, 2]);
    });

    if (name === 'memory') return;
    it('shares keys between instances', async () => {
      const one = await start(backends);
      const two = await start(backends, one.customer);
      const first = await one.charge('a', 'pm_card_visa');
      expectReplay(await two.charge('a', 'pm_card_visa'), first);
    });
  });
}
