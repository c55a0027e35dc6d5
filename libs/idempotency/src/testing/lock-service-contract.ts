import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Lock, LockService } from '../locks/lock.service.js';
import { assertRecord, newLock } from './contract-case.js';
import { LISTING_CASES } from './listing-cases.js';
import { RECORD_CASES } from './record-cases.js';

export interface LockServiceContractOptions {
  /** The `it` or `test` of Vitest, Jest or `node:test`. */
  it(name: string, test: () => Promise<void>): unknown;
  /** Called for each test, which then opens and closes the store. Stores may share data: no two tests share a key. */
  createStore(): LockService | Promise<LockService>;
  /** How many milliseconds the store's leases and expiry may be off by. Default: 100. */
  precision?: number;
}

/** Declares the tests that every `LockService` has to pass. Run them against a real server. */
export function testLockService(options: LockServiceContractOptions): void {
  const { precision = 100 } = options;
  for (const [name, test] of Object.entries({ ...RECORD_CASES, ...LISTING_CASES })) {
    options.it(name, async () => {
      const store = await options.createStore();
      const prefix = `contract-${randomUUID()}`;
      const key = `${prefix}::${randomUUID()}`;
      await store.open?.({ allowVolatileStore: true });
      try {
        await test({
          store,
          prefix,
          key,
          brief: precision,
          outlast: () => sleep(2 * precision),
          expect: async (record) => assertRecord(await store.read(key), record),
          async claim(changes?: Partial<Lock>): Promise<Lock> {
            const lock = newLock(changes);
            assert.equal(await store.claim(key, lock, 'one'), undefined);
            return lock;
          },
        });
      } finally {
        await store.close?.();
      }
    });
  }
}
