import { executionAsyncResource } from 'node:async_hooks';

/**
 * Once V8 has collected the shape of Node's tick objects, `nextTick` is six times slower for good. That befalls a
 * process by chance, so each measured app keeps one alive.
 */
export function keepTicksFast() {
  process.nextTick(() => (globalThis.keptTick = executionAsyncResource()));
}
