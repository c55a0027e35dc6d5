import { LocalLockService } from 'nestjs-idempotent';
import { testLockService } from 'nestjs-idempotent/testing';
import { CHECKS } from './checks.js';
import { PLATFORMS, runCheck } from './harness.js';

describe.each(PLATFORMS)('on %s', (platform) => {
  it.each(Object.entries(CHECKS))('%s', (_name, check) => runCheck(check, platform), 30_000);
});
testLockService({ it, createStore: () => new LocalLockService() });
