// The real 0.1.0 and this release, each in a process of its own, on one store.
import { randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { expectError, expectReplay, send } from '../support/app.js';
import { spawnApp } from '../support/process.mjs';
import { until } from '../support/redis-topologies.mjs';
import { startPostgres, startRedis } from '../support/servers.mjs';
import { urls } from '../support/stores.js';
import { buildFirstRelease } from './first-release.mjs';

const SERVERS = { redis: startRedis, postgres: startPostgres };
const SETUPS = [
  { store: 'redis', platform: 'express', isEncrypted: false },
  { store: 'redis', platform: 'fastify', isEncrypted: true },
  { store: 'postgres', platform: 'express', isEncrypted: true },
  { store: 'postgres', platform: 'fastify', isEncrypted: false },
];
/** The routes on which each release leaves an operation, with a key of that name, when it is killed. */
const CUT_OFF = ['plain', 'steps', 'durable'];

for (const setup of SETUPS) {
  const title = `${setup.store}, ${setup.platform}${setup.isEncrypted ? ', encrypted' : ''}`;
  describe.skipIf(!urls[setup.store])(title, () => twoReleases(setup));
}

function twoReleases({ store, ...config }) {
  const apps: Record<string, any> = {};
  let server, ledger, folder;

  const post = (release, route, key, { plan, headers, ...rest }: any = {}) =>
    send(apps[release].port, { path: `/${route}`, key, headers: { 'x-then': plan, ...headers }, ...rest });
  const callsFor = (key) =>
    readFileSync(ledger, 'utf8')
      .split('\n')
      .flatMap((line) => (line ? [JSON.parse(line)] : []))
      .filter(({ order }) => order === key);
  const effectsOf = (key) => callsFor(key).map(({ effect }) => effect);
  const isHeld = (route, key) => effectsOf(key).includes(route === 'plain' ? 'charge' : 'ship');

  function expectShippedAgainWithItsKey(key) {
    const [charge, ship, ...later] = callsFor(key);
    expect([charge.effect, ship]).toEqual(['charge', { order: key, effect: 'ship', key: expect.any(String) }]);
    expect(later).toEqual([ship]);
  }

  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), 'compat-'));
    writeFileSync((ledger = join(folder, 'ledger')), '');
    server = await SERVERS[store]();
    const libraries = { old: buildFirstRelease(), new: 'nestjs-idempotent' };
    const start = async (name, release, options) => {
      const settings = { ...config, library: libraries[release], url: server.url, ledger, options };
      apps[name] = await spawnApp(new URL('app.mjs', import.meta.url), settings);
    };

    // 0.1.0 goes first, so that this release meets its table and its records at boot.
    for (const release of ['old', 'new']) {
      const doomed = `doomed ${release}`;
      await Promise.all([start(release, release, { lease: 60_000 }), start(doomed, release, { lease: 2000 })]);
      for (const route of CUT_OFF) {
        post(doomed, route, `${release} ${route}`, { plan: 'hold' }).catch(() => {});
        await until('it is held', () => isHeld(route, `${release} ${route}`));
      }
      await apps[doomed].stop();
    }
    for (const key of CUT_OFF.flatMap((route) => [`old ${route}`, `new ${route}`])) {
      const stateOf = async () => (await apps.new.ask('inspect', `POST /${key.slice(4)}`, key)).state;
      await until('the lease has run out', async () => (await stateOf()) === 'interrupted');
    }
  }, 240_000);

  afterAll(async () => {
    for (const app of Object.values(apps)) await app.stop();
    await server?.stop();
    rmSync(folder, { recursive: true });
  });

  describe.each([
    ['old', 'new'],
    ['new', 'old'],
  ])('from %s to %s', (first, second) => {
    it.each([
      ['plain', undefined, 201],
      ['plain', 'decline', 422],
      ['text', undefined, 201],
      ['empty', undefined, 204],
      ['file', undefined, 201],
      ['steps', undefined, 201],
      ['durable', undefined, 201],
    ])('replays /%s (%s) byte for byte, with the same headers', async (route, plan, status) => {
      // A tenant gives the record a digest of traits, which is stored among the headers.
      for (const headers of [{}, { 'x-tenant': 'a' }]) {
        const key = randomUUID();
        const answer = await post(first, route, key, { plan, headers });
        const effects = effectsOf(key);
        const [own, other] = [await post(first, route, key, { headers }), await post(second, route, key, { headers })];
        expect(answer.status).toBe(status);
        expectReplay(other, answer);
        expect({ ...other.headers, date: '' }).toEqual({ ...own.headers, date: '' });
        const added = Object.keys(other.headers).filter((name) => !(name in answer.headers));
        expect(added.filter((name) => name !== 'content-length')).toEqual(['idempotent-replayed']);
        expect(effectsOf(key)).toEqual(effects);
      }
    });

    it.each(CUT_OFF)('sees that /%s is running, and replays it afterwards', async (route) => {
      const key = randomUUID();
      const running = post(first, route, key, { plan: 'hold' });
      await until('it is held', () => isHeld(route, key));
      const waiting = route === 'plain' && post(second, 'patient', key);
      expectError(await post(second, route, key), 409, 'in_progress');
      expectError(await post(second, route, key, { body: { amount: 1 } }), 422, 'key_reused');
      await apps[first].ask('open');
      const answer = await running;
      expectReplay(await (waiting || post(second, route, key)), answer);
      expect(effectsOf(key)).toEqual(route === 'plain' ? ['charge'] : ['charge', 'ship']);
    });

    it('runs once when both get a key at the same time', async () => {
      const keys = Array.from({ length: 20 }, () => randomUUID());
      const pairs = await Promise.all(
        keys.map((key) => Promise.all([post(first, 'patient', key), post(second, 'patient', key)])),
      );
      for (const [one, other] of pairs) expect([one.status, other.text]).toEqual([201, one.text]);
      expect(keys.map(effectsOf)).toEqual(keys.map(() => ['charge']));
    });

    it('runs a key that the other has freed', async () => {
      const key = randomUUID();
      expect((await post(first, 'plain', key, { plan: 'fail' })).status).toBe(502);
      const answer = await post(second, 'plain', key);
      expect(answer.status).toBe(201);
      expectReplay(await post(first, 'plain', key), answer);
    });

    it('replays the result of run()', async () => {
      const key = randomUUID();
      const { json } = await post(first, 'job', key);
      expect([json.note, (await post(second, 'job', key)).json]).toEqual(['café ☕\n', json]);
      expect(effectsOf(key)).toEqual(['charge']);
    });

    it.each([
      ['a user', { user: { id: 7, tenantId: 't', org_id: 'o', workspaceId: 'w' } }, { user: { id: 7, tenantId: 'u' } }],
      ['a guest', { headers: { 'x-api-key': 'a', 'x-merchant-token': 'm' } }, { headers: { 'x-api-key': 'b' } }],
    ])('knows %s with traits that only this release compares', async (_, caller, another) => {
      const key = randomUUID();
      const answer = await post(first, 'plain', key, caller);
      expectReplay(await post(second, 'plain', key, caller), answer);
      expectError(await post(second, 'plain', key, another), 422, 'key_reused');
      expect(effectsOf(key)).toEqual(['charge']);
    });
  });

  describe('what 0.1.0 left', () => {
    it('stays unknown on a route that is not resumable', async () => {
      expectError(await post('new', 'plain', 'old plain'), 500, 'outcome_unknown');
      expect(effectsOf('old plain')).toEqual(['charge']);
    });

    it.each(['steps', 'durable'])('is resumed on /%s after a crash, with the same downstream keys', async (route) => {
      const key = `old ${route}`;
      const answer = await post('new', route, key);
      expect([answer.status, answer.json.note]).toEqual([201, 'café ☕\n']);
      expectReplay(await post('old', route, key), answer);
      expectShippedAgainWithItsKey(key);
    });

    it.each(['steps', 'durable'])('is resumed on /%s after a failure, with the same downstream keys', async (route) => {
      const key = randomUUID();
      expect((await post('old', route, key, { plan: 'fail' })).status).toBe(502);
      expect((await post('new', route, key)).status).toBe(201);
      expectShippedAgainWithItsKey(key);
    });

    it('is undone, with a step that 0.1.0 finished', async () => {
      const key = randomUUID();
      await post('old', 'steps', key, { plan: 'fail' });
      expect((await post('new', 'steps', key, { plan: 'decline' })).status).toBe(422);
      expect(effectsOf(key)).toEqual(['charge', 'ship', 'ship', 'refund']);
    });

    it('is found under a key with parameters', async () => {
      const key = `"${randomUUID()}";a=1`;
      const answer = await post('old', 'plain', key);
      expectReplay(await post('new', 'plain', key), answer);
      expect(effectsOf(key)).toEqual(['charge']);
    });

    it('is found for a HEAD', async () => {
      const [key, head] = [randomUUID(), { method: 'HEAD', body: null }];
      const answer = await post('old', 'report', key, head);
      expect(answer.status).toBe(200);
      expectReplay(await post('new', 'report', key, head), answer);
      expect(effectsOf(key)).toEqual(['charge']);
    });

    it('matches a caller whose new traits differ, as it did before', async () => {
      const key = randomUUID();
      const answer = await post('old', 'plain', key, { user: { id: 7, org_id: 'a' } });
      expectReplay(await post('new', 'plain', key, { user: { id: 7, org_id: 'b' } }), answer);
    });
  });

  describe('what 0.1.0 cannot read', () => {
    async function expectRefused(route, key) {
      const effects = effectsOf(key);
      expectError(await post('old', route, key), 500, 'response_unavailable');
      expect(effectsOf(key)).toEqual(effects);
    }

    it('is an interrupted operation', async () => {
      await expectRefused('plain', 'new plain');
      await expectRefused('steps', 'new steps');
      expectError(await post('new', 'plain', 'new plain'), 500, 'outcome_unknown');
      const answer = await post('new', 'steps', 'new steps');
      expectReplay(await post('old', 'steps', 'new steps'), answer);
      expectShippedAgainWithItsKey('new steps');
    });

    it('is a durable operation, also once it has been finished in the background', async () => {
      const key = 'new durable';
      await expectRefused('durable', key);
      await apps.new.ask('resume', 'POST /durable', key);
      await expectRefused('durable', key);
      const answer = await post('new', 'durable', key);
      expectReplay(await post('old', 'durable', key), answer);
      expectShippedAgainWithItsKey(key);
    });

    it('is a failure with steps', async () => {
      const key = randomUUID();
      expect((await post('new', 'steps', key, { plan: 'fail' })).status).toBe(502);
      await expectRefused('steps', key);
      expect((await post('new', 'steps', key)).status).toBe(201);
      expectShippedAgainWithItsKey(key);
    });

    it.each(['steps', 'durable'])('is an operation that was undone on /%s', async (route) => {
      const key = randomUUID();
      const answer = await post('new', route, key, { plan: 'decline' });
      await expectRefused(route, key);
      expectReplay(await post('new', route, key), answer);
      expect([answer.status, effectsOf(key)]).toEqual([422, ['charge', 'ship', 'refund']]);
    });

    it.each([
      ['a key with parameters', 'plain', `"${randomUUID()}";a=1`, {}, 201],
      ['a HEAD', 'report', randomUUID(), { method: 'HEAD', body: null }, 200],
    ])('is the record of %s, which it would look for under another name', async (_, route, key, request, status) => {
      const answer = await post('new', route, key, request);
      expect([answer.status, (await post('old', route, key, request)).status]).toEqual([status, 500]);
      expectReplay(await post('new', route, key, request), answer);
      expect(effectsOf(key)).toEqual(['charge']);
    });

    it('is a final failure outside HTTP', async () => {
      const key = randomUUID();
      expect((await post('new', 'job', key, { plan: 'give up' })).json).toEqual({ error: 'The account is closed.' });
      expect((await post('old', 'job', key)).json).toEqual({ error: 'idempotency_response_unavailable' });
      expect(effectsOf(key)).toEqual(['charge']);
    });
  });
}
