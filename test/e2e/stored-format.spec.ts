// format-1.json holds records as the first release wrote them. Never regenerate it: every release must open them.
import { readFileSync } from 'node:fs';
import { Controller } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { Idempotent, PostgresLockService, RedisLockService } from 'nestjs-idempotent';
import { lastValueFrom } from 'rxjs';
import { expect, it, onTestFinished } from 'vitest';
import { boot, expectError, route } from '../support/app.js';
import { unusedPort } from '../support/servers.mjs';
import { pgPool, redisClient, urls } from '../support/stores.js';

const RECORDS: { key: string; owner: string; data: string }[] = JSON.parse(
  readFileSync(new URL('format-1.json', import.meta.url), 'utf8'),
);
const fail = (): any => Promise.reject(new Error('It ran again.'));

const STORES = {
  async redis() {
    const client = redisClient();
    for (const { key, owner, data } of RECORDS)
      await client.set(key, `${owner && `${owner}:604800000`}:${data}`, 'PX', 60_000);
    return new RedisLockService(client);
  },
  async postgres() {
    const pool = pgPool();
    const store = new PostgresLockService(pool, { table: 'format_1' });
    await store.open();
    for (const { key, owner, data } of RECORDS) {
      await pool.query(`insert into format_1 values ($1, $2, $3, '-infinity', now() + interval '1 minute')`, [
        key,
        owner,
        data,
      ]);
    }
    return store;
  },
};

@Controller()
class Messages {
  @MessagePattern({ cmd: 'pay' }) @Idempotent() pay() {
    return fail();
  }
}

for (const [name, createStore] of Object.entries(STORES)) {
  it.skipIf(!urls[name])(`opens records of format 1 on ${name}`, async () => {
    const tcp: any = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await unusedPort() } };
    const { post, service } = await boot({
      options: {
        lock: await createStore(),
        prefix: 'format',
        encryption: { keys: [Buffer.alloc(32, 7)], decryptOnly: true },
      },
      controllers: [route(fail, { path: 'charges/:id' }), Messages],
      setup: (app) => (app.connectMicroservice(tcp), app.startAllMicroservices()),
    });
    const client = ClientProxyFactory.create(tcp);
    onTestFinished(() => client.close());

    const request = { path: '/charges/1?b=2&a=1', body: { z: [1, '1', null], a: 'é"' } };
    const member = { ...request, user: { id: 7, tenantId: 't' }, headers: { host: 'api.example' } };
    const guest = { ...request, headers: { cookie: 'a=b' } };
    expect(await post({ ...member, key: 'json' })).toMatchObject({ status: 201, text: '{"id":"ch_1","note":"café"}' });
    expect(await post({ ...guest, key: 'file' })).toMatchObject({
      bytes: Buffer.from([0, 255]),
      headers: { 'content-type': 'image/png', 'content-disposition': 'inline' },
    });
    expectError(await post({ ...guest, key: 'large' }), 500, 'response_unavailable');
    expectError(await post({ ...guest, key: 'unknown' }), 500, 'outcome_unknown');
    expect(await lastValueFrom(client.send({ cmd: 'pay' }, { idempotencyKey: 'k', amount: 1 }))).toEqual({
      at: '1970-01-01T00:00:00.000Z',
      lines: [1],
    });

    const job = { name: 'job', payload: { at: new Date(0), file: Buffer.from('a'), big: 1n, set: new Set([2, 1]) } };
    const resume = async (operation) => [
      await operation.step('charge', fail),
      await operation.step('mail', (key) => key),
    ];
    expect(await service.run({ ...job, key: 'sealed' }, fail)).toBe('secret');
    expect(await service.run({ ...job, key: 'steps' }, resume)).toEqual(['ch_1', 'bbc930f30183d64f18db20b4dd37027c']);
    expect(await service.run({ ...job, key: 'sealed steps' }, resume)).toEqual([
      'ch_1',
      '9c34cfc0651bb622c05bce86c38097d5',
    ]);
  });
}
