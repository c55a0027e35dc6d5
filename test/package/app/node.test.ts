import { test } from 'node:test';
import { LocalLockService } from 'nestjs-idempotent';
import { testLockService } from 'nestjs-idempotent/testing';
import { check } from './check.js';

for (const platform of ['express', 'fastify']) void test(platform, () => check(platform));
testLockService({ it: test, createStore: () => new LocalLockService() });
