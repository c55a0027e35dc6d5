import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { IdempotencyModule, IdempotencyService, LocalLockService } from 'nestjs-idempotent';
import { expect, it, onTestFinished } from 'vitest';
import { boot, moduleOf } from '../support/app.js';

const globalModuleOf = (metadata) => ({ module: moduleOf(metadata), global: true });

/** An app with a client in each place that Nest may put first or last. All of them note their hooks in `order`. */
function appWithClients(order: string[]) {
  const withClient = () => ({
    providers: [
      {
        provide: 'client',
        useFactory: () => ({
          onApplicationBootstrap: () => order.push('client started'),
          onModuleDestroy: () => order.push('client closed'),
        }),
      },
    ],
  });
  const lock = Object.assign(new LocalLockService(), { open: async () => void order.push('store opened') });
  const far = moduleOf({ imports: [moduleOf(withClient())] });
  const imports = [
    globalModuleOf(withClient()),
    IdempotencyModule.forRoot({ lock }),
    globalModuleOf(withClient()),
    far,
  ];
  return moduleOf({ ...withClient(), imports });
}

const compile = (root) => Test.createTestingModule({ imports: [root] }).compile();
const APPS = {
  'an HTTP app': async (root) => (await NestFactory.create(root, { logger: false })).init(),
  'an app without a server': (root) => NestFactory.createApplicationContext(root, { logger: false }),
  'a microservice': async (root) => (await NestFactory.createMicroservice(root, { logger: false })).init(),
  'a testing module': async (root) => (await compile(root)).init(),
  "a testing module's app": async (root) => (await compile(root)).createNestApplication().init(),
};

it.each(Object.keys(APPS))('starts after every module of %s, and stops before them', async (kind) => {
  const order: string[] = [];
  const app = await APPS[kind](appWithClients(order));
  const work = () => sleep(50).then(() => order.push('job done'));
  const job = app.get(IdempotencyService).run({ name: 'job', key: 1 }, work);
  await app.close();
  await job;
  const ofEachClient = (event) => Array(4).fill(event);
  expect(order).toEqual([
    ...ofEachClient('client started'),
    'store opened',
    'job done',
    ...ofEachClient('client closed'),
  ]);
});

it('leaves the other apps of the process running when one closes', async () => {
  const [closed, running] = [await boot({}), await boot({})];
  await closed.close();
  expect(await running.service.run({ name: 'job', key: 1 }, () => 'ran')).toBe('ran');
});

it("runs the app's own hooks although the store fails to close", async () => {
  const order: string[] = [];
  const lock = Object.assign(new LocalLockService(), { close: () => Promise.reject(new Error('Close failed.')) });
  const client = { provide: 'client', useValue: { onModuleDestroy: () => order.push('client closed') } };
  const { close, errors } = await boot({ options: { lock }, providers: [client] });
  await close();
  expect(order).toEqual(['client closed']);
  expect(errors().join()).toContain('Close failed.');
});

it('stops the boot where Nest calls its bootstrap hooks past the patch', async () => {
  const app: any = await NestFactory.create(moduleOf({ imports: [IdempotencyModule.forRoot()] }), {
    logger: false,
    abortOnError: false,
  });
  onTestFinished(() => app.close());
  const { callModuleBootstrapHook } = await import('@nestjs/core/hooks/on-app-bootstrap.hook.js');
  const callHooks = async () => {
    for (const module of app.container.getModules().values()) await callModuleBootstrapHook(module);
  };
  // The app is a proxy that drops assignments.
  Object.defineProperty(app, 'callBootstrapHook', { value: callHooks });
  await expect(app.init().then(() => 'booted')).rejects.toThrow('cannot order its start and its shutdown');
});
