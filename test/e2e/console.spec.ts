import { BadGatewayException, Inject, Injectable, Module, ValidationPipe, VersioningType } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { IdempotencyInterceptor, IdempotencyModule, LocalLockService } from 'nestjs-idempotent';
import { IdempotencyConsoleModule } from 'nestjs-idempotent/console';
import { map } from 'rxjs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { boot, gate, moduleOf, onPlatforms } from '../support/app.js';
import { bootConsole, GUARDS } from '../support/console.js';

const keysOf = ({ json }) => json.records.map(({ key }) => key);
const auditOf = (logs) => logs.filter((line) => line.includes('Console:'));
const NO_SUCH_ID = 'A'.repeat(22);

describe('registering the console', () => {
  const guards = [GUARDS.bearer];
  it.each([
    [undefined, 'at least one guard'],
    [{ path: 'ops' }, 'at least one guard'],
    [{ path: 'ops', guards: [] }, 'at least one guard'],
    [{ path: 'ops', guards: [undefined] }, 'guards[0] is not'],
    [{ path: 'ops', guards: [...guards, () => true] }, 'guards[1] is not'],
    [{ path: 'ops', guards: [class NoGuard {}] }, 'guards[0] is not'],
    [{ path: '/', guards }, '"path" must be'],
    [{ path: 'ops/:tenant', guards }, '"path" must be'],
    [{ path: 'ops', guards, operator: 'me' }, '"operator" must be'],
    [{ path: 'ops', guards, guard: guards }, 'no option "guard"'],
  ])('refuses %j', (options: any, message) => {
    expect(() => IdempotencyConsoleModule.register(options)).toThrow(message);
  });

  it('names the missing module', async () => {
    const imports = [IdempotencyConsoleModule.register({ path: 'ops', guards })];
    await expect(boot({ imports, options: null })).rejects.toThrow('needs IdempotencyModule.forRoot()');
  });

  it('gives a guard what its imports export', async () => {
    @Module({ providers: [{ provide: 'token', useValue: 'Bearer other' }], exports: ['token'] })
    class AuthModule {}
    @Injectable()
    class TokenGuard {
      constructor(@Inject('token') private readonly token) {}
      canActivate(context) {
        return context.switchToHttp().getRequest().headers.authorization === this.token;
      }
    }
    const { get } = await bootConsole({ register: { guards: [TokenGuard], imports: [AuthModule] } });
    expect((await get('/records')).status).toBe(403);
    expect((await get('/records', { authorization: 'Bearer other' })).status).toBe(200);
  });

  it('boots on a Fastify that ignores trailing slashes itself', async () => {
    const imports = [IdempotencyModule.forRoot(), IdempotencyConsoleModule.register({ path: '/ops/', guards })];
    const adapter = new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } });
    const app = await NestFactory.create(moduleOf({ imports }), adapter, { logger: false, abortOnError: false });
    onTestFinished(() => app.close());
    await app.init();
    expect((await adapter.inject({ url: '/ops/', headers: { authorization: 'Bearer secret' } })).statusCode).toBe(200);
  });

  it('stays out of the OpenAPI document', async () => {
    const { app } = await bootConsole();
    expect(SwaggerModule.createDocument(app, new DocumentBuilder().build()).paths).toEqual({});
  });
});

onPlatforms((platform) => {
  it('serves no data and does nothing without the guard’s consent', async () => {
    const { get, call, order, stateOf } = await bootConsole({ platform });
    const id = await order('order-1');
    const { revision } = (await get(`/records/${id}`)).json;
    const stranger = { authorization: null };
    const refused = [await get('/records', stranger), await get(`/records/${id}`, stranger)];
    for (const action of ['resume', 'resolve', 'release'])
      refused.push(await call('POST', `/records/${id}/${action}`, { revision }, stranger));
    expect(refused.map(({ json }) => json)).toMatchObject(Array(5).fill({ statusCode: 401, message: 'Bad token.' }));
    expect(await stateOf(id)).toBe('interrupted');

    const [page, refusedPage] = [await get(''), await get('', stranger)];
    expect([page.status, refusedPage.status, refusedPage.text]).toEqual([200, 401, page.text]);
    expect(page.text).not.toContain('order-1');
  });

  it('gives the page to a browser that a global guard refuses', async () => {
    const { get } = await bootConsole({ platform, providers: [{ provide: APP_GUARD, useValue: GUARDS.bearer }] });
    const { status, headers } = await get('', { authorization: null });
    expect([status, headers['content-type']]).toEqual([401, 'text/html; charset=utf-8']);
  });

  it('keeps a guard’s redirect to a login page', async () => {
    const canActivate = (context) => (context.switchToHttp().getResponse().status(302).redirect('/login'), false);
    const { get, errors } = await bootConsole({ platform, register: { guards: [{ canActivate }] } });
    const { status, headers } = await get('');
    expect([status, headers.location, errors()]).toEqual([302, '/login', []]);
  });

  it('cannot be framed or cached', async () => {
    const { get } = await bootConsole({ platform });
    for (const { headers } of [await get(''), await get('', { authorization: null }), await get('/records')]) {
      expect(headers).toMatchObject({ 'cache-control': 'no-store', 'x-frame-options': 'DENY' });
      expect(headers['content-security-policy']).toMatch(/^default-src 'none'; .*frame-ancestors 'none'/);
      expect(headers['content-security-policy']).not.toContain('unsafe');
    }
  });

  it('takes a trailing slash, and no other path', async () => {
    const { get } = await bootConsole({ platform });
    expect([(await get('/')).status, (await get('/users')).status]).toEqual([200, 404]);
  });

  it('refuses requests from other sites', async () => {
    const { act, get, order, port, stateOf } = await bootConsole({ platform });
    const id = await order('order-1');
    for (const headers of [
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site' },
      { origin: 'https://shop.example' },
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
    ]) {
      expect((await act(id, 'release', {}, headers)).status).toBe(403);
      expect((await get('/records', headers)).status).toBe(403);
    }
    const form = await act(id, 'release', {}, { 'content-type': 'text/plain' });
    expect([form.status, form.json.message]).toEqual([400, 'The request must be application/json.']);
    expect(await stateOf(id)).toBe('interrupted');
    expect((await get('', { 'sec-fetch-site': 'cross-site' })).status).toBe(200);
    expect((await act(id, 'release', {}, { origin: `http://127.0.0.1:${port}` })).status).toBe(200);
  });

  it('works under the app’s prefix, versions, pipes and interceptors', async () => {
    const envelope = { intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) };
    const { get, act, order, stateOf, errors } = await bootConsole({
      platform,
      base: '/api/ops',
      options: { header: 'Request-Id', key: (context) => context.switchToHttp().getRequest().body.order.id },
      providers: [
        { provide: APP_INTERCEPTOR, useValue: envelope },
        { provide: APP_INTERCEPTOR, useClass: IdempotencyInterceptor },
      ],
      register: { guards: [{ canActivate: () => true }] },
      setup(app) {
        app.setGlobalPrefix('api').enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
        app.useGlobalPipes(new ValidationPipe({ whitelist: true, forbidNonWhitelisted: true, transform: true }));
      },
    });
    const id = await order('order-1');
    const errorsBefore = errors();
    expect((await get('/')).text).toMatch(/^<!doctype html>/);
    expect(keysOf(await get('/records?state=interrupted'))).toEqual(['order-1']);
    expect((await act(id, 'resolve', { status: 201, body: { id: 1 } })).json).toEqual({});
    expect([await stateOf(id), errors()]).toEqual(['completed', errorsBefore]);
  });
});

describe('the list', () => {
  it('filters by state, age and text, and leaves step results out', async () => {
    const { get, order, checkout } = await bootConsole();
    await order('first');
    checkout.ship = () => Promise.reject(new Error('down'));
    await order('a&b=c%');
    expect(keysOf(await get('/records'))).toEqual(['first', 'a&b=c%']);
    expect(keysOf(await get('/records?state=failed'))).toEqual(['a&b=c%']);
    expect(keysOf(await get('/records?olderThan=3600000'))).toEqual([]);
    expect(keysOf(await get(`/records?search=${encodeURIComponent('&b=c%')}`))).toEqual(['a&b=c%']);
    expect((await get('/records')).text).not.toContain('ch_1');
  });

  it('finds a completed record by its id, also on a store that cannot list', async () => {
    const lock = Object.assign(new LocalLockService(), { listUnfinished: undefined });
    const imports = [IdempotencyConsoleModule.register({ path: 'ops', guards: [{ canActivate: () => true }] })];
    const { service, post } = await boot({ imports, options: { lock } });
    await service.run({ name: 'orders', key: 'a' }, () => 1);
    const { id } = (await service.inspect({ route: 'orders', key: 'a' }))!;
    const get = (query) => post({ method: 'GET', path: `/ops/records${query}`, body: null });
    expect((await get(`?search=${id}`)).json.records).toMatchObject([{ id, state: 'completed' }]);
    expect((await get('')).json.message).toContain('listUnfinished');
  });

  it.each([
    ['/records?state=done', 400, '"state" must be one of running, interrupted, failed.'],
    ['/records?olderThan=-1', 400, '"olderThan" must be a number of milliseconds.'],
    ['/records/short', 400, 'An id has 22 letters, digits, "-" or "_".'],
    [`/records/${NO_SUCH_ID}`, 404, 'There is no such record. It may have expired or been released.'],
  ])('explains what is wrong with %s', async (path, status, message) => {
    expect(await (await bootConsole()).get(path)).toMatchObject({ status, json: { message } });
  });
});

describe('an action', () => {
  it('is logged with who did it', async () => {
    const { act, order, logs, stateOf } = await bootConsole();
    const id = await order('order-1');
    expect([(await act(id, 'release')).status, await stateOf(id)]).toEqual([200, undefined]);
    const subject = `warn: Console: release of id ${id} by "ops@example.com" at "127.0.0.1"`;
    expect(auditOf(logs)).toEqual([`${subject} was requested.`, `${subject} is done.`]);
  });

  it.each([
    [{}, `Basic ${btoa('ops:secret')}`, '"ops"'],
    [{}, `Basic ${btoa('sk_live_1:')}`, 'an unnamed operator'],
    [{}, 'Bearer secret', 'an unnamed operator'],
    [{ operator: () => 'a"\nb\u001b\u0085\u2028' }, 'Bearer secret', String.raw`"a\"\nb\u001b\u{85}\u{2028}"`],
  ])('names the operator, and no secret (%#)', async (register, authorization, name) => {
    const { act, order, logs } = await bootConsole({
      register: { guards: [{ canActivate: () => true }], ...register },
    });
    const id = await order('order-1');
    await act(id, 'release', {}, { authorization });
    expect(auditOf(logs)[1]).toBe(`warn: Console: release of id ${id} by ${name} at "127.0.0.1" is done.`);
  });

  it('is refused if the record has changed since it was shown', async () => {
    const { act, get, order, checkout, stateOf } = await bootConsole();
    const id = await order('order-1');
    const { revision } = (await get(`/records/${id}`)).json;
    checkout.ship = () => {};
    await order('order-1');
    expect([(await act(id, 'release', { revision })).status, await stateOf(id)]).toEqual([409, 'completed']);
  });

  it('is refused while the operation runs', async () => {
    const { act, get, run, checkout } = await bootConsole();
    const { pass, reached, open } = gate();
    checkout.ship = pass;
    const running = run('order-1');
    await reached;
    const [{ id }] = (await get('/records?state=running')).json.records;
    for (const action of ['resume', 'resolve', 'release']) expect((await act(id, action)).status).toBe(409);
    open();
    expect(await running).toBe('shipped');
  });

  it('gives the reason why a resumed method failed', async () => {
    const { act, order, checkout, logs } = await bootConsole();
    const id = await order('order-1');
    checkout.ship = () => Promise.reject(new TypeError('No\nparcel.'));
    expect(await act(id, 'resume')).toMatchObject({ status: 500, json: { message: 'No\nparcel.' } });
    expect(auditOf(logs)[1]).toContain(String.raw`failed: "No\nparcel."`);
  });

  it('does not take a method’s status for its own', async () => {
    const { act, order, checkout } = await bootConsole();
    const id = await order('order-1');
    checkout.ship = () => Promise.reject(new BadGatewayException('No carrier.'));
    expect(await act(id, 'resume')).toMatchObject({ status: 500, json: { message: 'No carrier.' } });
  });

  it.each([
    ['resolve', { status: 99 }, '"status" must be a whole number from 200 to 599.'],
    ['resolve', { status: '200' }, '"status" must be a whole number from 200 to 599.'],
    ['release', { revision: null }, '"revision" must be'],
    ['inspect', {}, '"action" must be one of resume, resolve, release.'],
  ])('explains what is wrong with %s %j', async (action, body, message) => {
    const { act, order, stateOf } = await bootConsole();
    const id = await order('order-1');
    expect(await act(id, action, body)).toMatchObject({
      status: 400,
      json: { message: expect.stringContaining(message) },
    });
    expect(await stateOf(id)).toBe('interrupted');
  });
});
