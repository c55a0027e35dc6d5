import { setImmediate } from 'node:timers/promises';

let shared: Promise<void> | undefined;

/**
 * Resolves once the event loop has read the requests that are already there; it waits for no others. They are then
 * hashed back to back, while that code is in the processor's caches, which takes a fraction of the time.
 */
export function endOfTurn(): Promise<void> {
  return (shared ??= setImmediate().then(() => (shared = undefined)));
}
