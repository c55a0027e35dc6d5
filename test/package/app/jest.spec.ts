import { LocalLockService } from 'nestjs-idempotent';
import { testLockService } from 'nestjs-idempotent/testing';
import { check } from './check';

it.each(['express', 'fastify'])('replays on %s', (platform) => check(platform), 30_000);
testLockService({ it, createStore: () => new LocalLockService() });
