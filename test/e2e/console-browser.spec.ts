import { once } from 'node:events';
import { createServer } from 'node:http';
import { LockService } from 'nestjs-idempotent';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { gate, onPlatforms } from '../support/app.js';
import { bootConsole, GUARDS } from '../support/console.js';
import { chromiumPath } from '../support/servers.mjs';

const OPEN = { guards: [{ canActivate: () => true }] };

describe.skipIf(!chromiumPath)('the console in Chromium', { timeout: 60_000 }, () => {
  let browser;
  beforeAll(async () => void (browser = await chromium.launch({ executablePath: chromiumPath })));
  afterAll(() => browser.close());

  /** Opens a page. The test fails if its script throws, or if it breaks its Content-Security-Policy. */
  async function visit(url, { cookies = [], ...options }: any = {}) {
    const context = await browser.newContext(options);
    await context.addCookies(cookies);
    const page = await context.newPage();
    const faults: string[] = [];
    page.on('pageerror', (error) => faults.push(error.message));
    page.on(
      'console',
      (message) => /Content.Security.Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
    const click = (name) => page.getByRole('button', { name, exact: true }).click();
    const keys = () => page.locator('#records strong').allTextContents();
    return { page, see, click, keys };
  }

  onPlatforms((platform) => {
    it('signs in with a bearer token, shows the timeline, and resumes', async () => {
      const { url, order, checkout, stateOf } = await bootConsole({ platform });
      const id = await order('order-1');
      const { page, see, click } = await visit(`${url}/`);
      await see('Bad token.');
      await page.getByLabel('Bearer token').fill('secret');
      await click('Sign in');
      await page.getByRole('link', { name: 'order-1' }).click();
      await see('in doubt');
      const [chargeKey, shipKey] = checkout.keys;
      expect(await page.locator('.key').allTextContents()).toEqual([chargeKey, shipKey]);

      checkout.ship = () => {};
      await click('Resume…');
      await click('Resume');
      await see('Resumed order-1.');
      await see('No operation is unfinished.');
      expect([await stateOf(id), checkout.keys]).toEqual(['finished', [chargeKey, shipKey, shipKey]]);
    });

    it('resolves behind a Basic guard, after bad JSON is corrected', async () => {
      const { url, order, run, logs } = await bootConsole({ platform, register: { guards: [GUARDS.basic] } });
      const id = await order('order-1');
      const httpCredentials = { username: 'ops', password: 'secret' };
      const { page, see, click } = await visit(`${url}#${id}`, { httpCredentials });
      await click('Resolve…');
      for (const [body, text] of [
        ['{ id: ', 'The body is not valid JSON'],
        ['{ "id": 9007199254740993 }', 'too large to keep exactly'],
        ['{ "id": "ch_found" }', 'Resolved order-1.'],
      ]) {
        await page.getByLabel('Body, as JSON').fill(body);
        await click('Resolve');
        await see(text);
      }
      expect(await run('order-1')).toEqual({ id: 'ch_found' });
      expect(logs).toContain(`warn: Console: resolve of id ${id} by "ops" at "127.0.0.1" is done.`);
    });

    it('releases behind a cookie guard and the app’s own policy, by keyboard alone', async () => {
      // What helmet sets, before any route runs.
      const helmet = (_request, response, next) => {
        response.setHeader('Content-Security-Policy', "default-src 'self'; script-src 'self'");
        response.setHeader('X-Frame-Options', 'SAMEORIGIN');
        next();
      };
      const register = { guards: [GUARDS.cookie] };
      const { url, order, stateOf } = await bootConsole({ platform, register, setup: (app) => app.use(helmet) });
      const id = await order('order-1');
      const { page, see } = await visit(url, { cookies: [{ name: 'session', value: 'secret', url }] });
      const press = async (...keys) => {
        for (const key of keys) await page.keyboard.press(key);
      };
      await see('order-1');
      await press('Tab', 'Tab', 'Tab', 'Tab', 'Tab', 'Enter');
      await see('Release…');
      await press('Tab', 'Tab', 'Tab', 'Enter');
      await see('Release this interrupted operation?');
      // The focus starts on Cancel.
      await press('Enter');
      expect([await page.getByRole('dialog').count(), await stateOf(id)]).toEqual([0, 'interrupted']);
      await press('Enter', 'Tab', 'Enter');
      await see('Released order-1.');
      expect(await stateOf(id)).toBeUndefined();
    });
  });

  it('shows stored text as text, within a phone’s width', async () => {
    const text = `<img src=x onerror=alert(1)></script><b>${'w'.repeat(150)}</b>`;
    const { url, order, checkout } = await bootConsole({ register: OPEN });
    checkout.ship = () => Promise.reject(new Error(text));
    await order(text, { description: { [text]: text }, payment: text });
    const { page, see, click, keys } = await visit(url, { viewport: { width: 360, height: 700 } });
    const overflow = () => page.evaluate('document.documentElement.scrollWidth - innerWidth');
    await see('1 shown');
    expect([await keys(), await overflow()]).toEqual([[text], 0]);
    await page.locator('.row').click();
    await page.getByText('Result', { exact: true }).click();
    expect(await page.locator('details pre').textContent()).toBe(text);
    expect(await page.locator('.timeline .error').textContent()).toBe(`Error: ${text}`);
    await click('Release…');
    expect([await page.locator('img, b').count(), await overflow()]).toEqual([0, 0]);
    await click('Cancel');
    await page.getByRole('link', { name: 'All operations' }).click();
    await see('1 shown');
  });

  it('pages, filters and searches', async () => {
    const { url, order, checkout } = await bootConsole({ register: OPEN });
    const all = Array.from({ length: 52 }, (_, index) => `order-${index}`);
    for (const key of all) await order(key);
    checkout.ship = () => {};
    const completed = await order('done');
    const { page, see, click, keys } = await visit(url);
    const search = async (text) => {
      await page.getByLabel('Key or id').fill(text);
      await page.keyboard.press('Enter');
    };
    await see('50 shown');
    await click('Show more');
    await see('52 shown');
    expect([await keys(), await page.locator('#more').isVisible()]).toEqual([all, false]);
    await search('order-5');
    await see('3 shown');
    expect(await keys()).toEqual(['order-5', 'order-50', 'order-51']);
    await page.getByLabel('State').selectOption('failed');
    await see('Nothing matches.');
    await search(completed);
    await page.getByRole('link', { name: 'completed' }).click();
    await see('It has ended');
    expect(await page.locator('#record button').allTextContents()).toEqual(['Resolve…', 'Release…']);
  });

  it('shows an undo that failed, and why resuming it fails', async () => {
    const { url, order } = await bootConsole({ register: OPEN });
    const id = await order('order-1', { payment: { isSoldOut: true } });
    const { page, see, click } = await visit(`${url}#${id}`);
    await see('Undo charge');
    const titles = await page.locator('.timeline .title > *').allTextContents();
    expect(titles).toEqual(['charge', 'finished', 'ship', 'failed', 'Undo charge', 'failed']);
    await click('Resume…');
    await click('Resume');
    await see(/^Resume of order-1 failed: .*The refund failed/);
  });

  it('says that it is loading, and that the store is down', async () => {
    const { app, url } = await bootConsole({ register: OPEN, options: { storeTimeout: 60_000 } });
    const { pass, open } = gate();
    const listing = vi.spyOn(app.get(LockService), 'listUnfinished');
    listing.mockImplementation(() => pass().then(() => Promise.reject(new Error('connection lost'))));
    const { see, click } = await visit(url);
    await see('Loading…');
    open();
    await see(/store is unavailable.*connection lost/);
    listing.mockRestore();
    await click('Refresh');
    await see('No operation is unfinished.');
  });

  it('takes no post from another origin, though CORS allows it', async () => {
    const { url, order, get, stateOf } = await bootConsole({
      register: { guards: [GUARDS.cookie] },
      setup: (app) => app.enableCors({ origin: true, credentials: true }),
    });
    const id = await order('order-1');
    const { revision } = (await get(`/records/${id}`, { cookie: 'session=secret' })).json;
    const site = createServer((_, response) => response.setHeader('content-type', 'text/html').end('<p>Shop</p>'));
    await once(site.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void site.close());
    const cookies = [{ name: 'session', value: 'secret', url }];
    const { page } = await visit(`http://127.0.0.1:${(site.address() as any).port}`, { cookies });
    const headers = { 'content-type': 'application/json' };
    const request = { method: 'POST', credentials: 'include', headers, body: JSON.stringify({ revision }) };
    const answer = await page.evaluate(
      async ([target, init]) => (await fetch(target, init)).json(),
      [`${url}/records/${id}/release`, request],
    );
    expect(answer).toMatchObject({ statusCode: 403, message: 'The console takes requests only from its own page.' });
    expect(await stateOf(id)).toBe('interrupted');
  });
});
