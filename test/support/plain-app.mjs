// A Nest app in plain JavaScript, which has no decorator syntax.
import 'reflect-metadata';
import { Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

/** Each route is `[path, method decorators, parameter decorators, handler]`. It is a POST unless a decorator says otherwise. */
export async function createApp({ platform = 'fastify', imports, providers, controllers = [], routes }) {
  class Routes {}
  for (const [path, decorators, parameters, handler] of routes) {
    const descriptor = { value: handler, configurable: true, writable: true };
    Object.defineProperty(Routes.prototype, path, descriptor);
    parameters.forEach((decorate, index) => decorate(Routes.prototype, path, index));
    Reflect.decorate([...decorators, Post(path)], Routes.prototype, path, descriptor);
  }
  Controller()(Routes);
  class Root {}
  Module({ imports, providers, controllers: [Routes, ...controllers] })(Root);

  const { FastifyAdapter, ExpressAdapter } = await import(`@nestjs/platform-${platform}`);
  const adapter = FastifyAdapter ? new FastifyAdapter({ bodyLimit: 2 ** 21 }) : new ExpressAdapter();
  return NestFactory.create(Root, adapter, { logger: false, abortOnError: false });
}

export function decorateMethod({ prototype }, name, decorator) {
  const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, Reflect.decorate([decorator], prototype, name, descriptor));
}

/** Memory where there is no URL. */
export async function storeAt(url, library = 'nestjs-idempotent') {
  const { LocalLockService, MysqlLockService, PostgresLockService, RedisLockService } = await import(library);
  if (!url) return new LocalLockService({ maxBytes: 2 ** 31 });
  if (url.startsWith('postgres')) {
    const { default: pg } = await import('pg');
    return new PostgresLockService(new pg.Pool({ connectionString: url }).on('error', () => {}));
  }
  if (url.startsWith('mysql')) {
    const { createPool } = await import('mysql2/promise');
    return new MysqlLockService(createPool(url));
  }
  const { Redis } = await import('ioredis');
  return new RedisLockService(new Redis(url, { retryStrategy: () => 50 }).on('error', () => {}));
}
