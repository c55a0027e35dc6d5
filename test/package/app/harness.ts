import 'reflect-metadata';
import * as assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { type INestApplication, type LoggerService, Module, type ModuleMetadata, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { IdempotencyModule, type IdempotencyModuleOptions } from 'nestjs-idempotent';

export type Platform = 'express' | 'fastify';
export const PLATFORMS: Platform[] = ['express', 'fastify'];

export interface Setup extends ModuleMetadata {
  /** `false` where `imports` has the module. */
  options?: IdempotencyModuleOptions | false;
  prepare?(this: void, app: INestApplication): unknown;
}

export interface Running {
  app: INestApplication;
  url: string;
  errors: string[];
  send(this: void, path: string, init?: RequestInit & { key?: string }): Promise<Response>;
}

/** Starts an app that is closed when its check ends. */
export type Start = (setup: Setup) => Promise<Running>;
export type Check = (start: Start, platform: Platform) => Promise<void>;

export function moduleOf(metadata: ModuleMetadata): Type {
  @Module(metadata)
  class AppModule {}
  return AppModule;
}

export function loggerTo(errors: string[]): LoggerService {
  return { log() {}, warn() {}, error: (message: unknown) => errors.push(String(message)) };
}

export async function runCheck(check: Check, platform: Platform): Promise<void> {
  const open: INestApplication[] = [];
  const start: Start = async ({ options = {}, prepare, imports = [], ...metadata }) => {
    const errors: string[] = [];
    const app = await NestFactory.create(
      moduleOf({ ...metadata, imports: options ? [...imports, IdempotencyModule.forRoot(options)] : imports }),
      platform === 'express' ? new ExpressAdapter() : new FastifyAdapter(),
      { logger: loggerTo(errors), abortOnError: false, forceCloseConnections: true },
    );
    open.push(app);
    await prepare?.(app);
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const send: Running['send'] = (path, { key = 'key', headers, ...init } = {}) =>
      fetch(url + path, { method: 'POST', ...init, headers: { 'idempotency-key': key, ...(headers as object) } });
    return { app, url, errors, send };
  };
  try {
    await check(start, platform);
  } finally {
    for (const app of open) await app.close();
  }
}

/** Sends a request twice, and resolves to the body of the answer that both must get. */
export async function assertReplays(request: () => Promise<Response>, status = 201): Promise<string> {
  const first = await request();
  const text = await first.text();
  const retry = await request();
  assert.deepEqual(
    [first.status, retry.status, retry.headers.get('idempotent-replayed'), await retry.text()],
    [status, status, 'true', text],
  );
  return text;
}

export async function assertRefused(response: Promise<Response>, status: number, code: string): Promise<void> {
  const { statusCode, code: given } = (await (await response).json()) as { statusCode: number; code?: string };
  assert.deepEqual([statusCode, given], [status, `idempotency_${code}`]);
}

export async function until(isDone: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 30_000; !(await isDone()); await sleep(10))
    assert.ok(Date.now() < deadline, `Never true: ${isDone.toString()}`);
}
