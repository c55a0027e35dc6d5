import { test } from 'node:test';
import { LocalLockService } from 'nestjs-idempotent';
import { testLockService } from 'nestjs-idempotent/testing';
import { CHECKS } from './checks.js';
import { PLATFORMS, runCheck } from './harness.js';

for (const platform of PLATFORMS)
  for (const [name, check] of Object.entries(CHECKS))
    void test(`${name}, on ${platform}`, () => runCheck(check, platform));
testLockService({ it: test, createStore: () => new LocalLockService() });
