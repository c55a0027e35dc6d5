// A speed trick, which changes no outcome: without it, a busy server handles about a fifth fewer requests.
import type { IncomingMessage } from 'node:http';
import { performance } from 'node:perf_hooks';
import { setImmediate } from 'node:timers/promises';

type RequestHook = (request: { raw: IncomingMessage }, reply: unknown, done: () => void) => void;

export interface HasRequestHooks {
  addHook(name: 'onRequest', hook: RequestHook): void;
}

/** Resolves at the end of the current iteration of the event loop. */
let batch: Promise<void> | undefined;
/** How many requests have come since the event loop last rested. */
let arrivals = 0;
let lastIdleTime = 0;

/**
 * Resolves once the event loop has read the requests that are already there; it waits for no others. They are then
 * handled back to back, while that code is in the processor's caches, which takes a fraction of the time. While
 * requests come one at a time, with a rest in between, there is nothing to wait for.
 */
export function joinBatch(): Promise<void> | undefined {
  const { idleTime } = performance.nodeTiming;
  const hasRested = idleTime > lastIdleTime;
  const isAlone = hasRested && arrivals === 1;
  lastIdleTime = idleTime;
  arrivals = hasRested ? 1 : arrivals + 1;
  if (isAlone) return undefined;
  batch ??= setImmediate().then(() => {
    batch = undefined;
  });
  return batch;
}

/** On Fastify, requests that have a key also pass the body parser, the guards and the interceptors back to back. */
export function addBatchingHook(server: HasRequestHooks, keyHeader: string): void {
  server.addHook('onRequest', ({ raw }, _reply, done) => {
    // An earlier hook may listen to the body. It would flow on during the wait, and Fastify's parser would miss it.
    const canWait = raw.headers[keyHeader] !== undefined && raw.readableFlowing === null;
    const joined = canWait ? joinBatch() : undefined;
    if (joined) void joined.then(done);
    else done();
  });
}
