import { spans } from './tracing.js';
import './node.test.js';
import * as assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { Controller, type ExecutionContext, Post, Res, Scope } from '@nestjs/common';
import { Idempotent } from 'nestjs-idempotent';
import { assertReplays, type Check, PLATFORMS, runCheck, until } from './harness.js';

/** Replaces a method with one of another name, and keeps its metadata. */
function Logged(_target: object, _name: string, descriptor: PropertyDescriptor): void {
  const method = descriptor.value as (...args: unknown[]) => unknown;
  function logged(this: unknown, ...args: unknown[]): unknown {
    return method.apply(this, args);
  }
  for (const key of Reflect.getMetadataKeys(method))
    Reflect.defineMetadata(key, Reflect.getMetadata(key, method), logged);
  descriptor.value = logged;
}

const CHECKS: Record<string, Check> = {
  async 'replays an @Res() handler that has lost its name'(start) {
    @Controller()
    class Charges {
      @Post() @Idempotent() @Logged create(@Res() reply: { send(body: string): void }): void {
        reply.send(randomUUID());
      }
    }
    spans.clear();
    const { send } = await start({ controllers: [Charges] });
    await assertReplays(() => send('/'));
    await until(() => spans.get('Charges.logged') === 2);
    assert.ok(![...spans.keys()].some((name) => name.includes('Probe')), 'the check at boot has left a span');
  },

  async "keeps none of the wrappers of a request-scoped controller's handler but the first"(start) {
    const wrappers: WeakRef<object>[] = [];
    const scope = (context: ExecutionContext): string => (wrappers.push(new WeakRef(context.getHandler())), 'all');
    @Controller({ scope: Scope.REQUEST })
    class Charges {
      @Post() @Idempotent({ scope }) create(): string {
        return randomUUID();
      }
    }
    const { app, send } = await start({ controllers: [Charges] });
    for (let key = 0; key < 50; key++) await assertReplays(() => send('/', { key: String(key) }));
    const alive = (): number => new Set(wrappers.flatMap((wrapper) => wrapper.deref() ?? [])).size;
    assert.notEqual(wrappers.at(-1)!.deref(), Reflect.get(Charges.prototype, 'create'));
    app.getHttpServer().closeAllConnections();
    await setImmediate();
    // The last request or two may still be held by a timer or a socket.
    await until(() => (gc!(), alive() <= 3));
  },
};

for (const platform of PLATFORMS)
  for (const [name, check] of Object.entries(CHECKS))
    void test(`${name}, on ${platform}`, () => runCheck(check, platform));
