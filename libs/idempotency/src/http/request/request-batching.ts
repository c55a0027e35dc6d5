// A speed trick, which changes no outcome: without it, a busy server handles about a fifth fewer requests.
import { AsyncResource } from 'node:async_hooks';
import type { IncomingMessage } from 'node:http';
import { performance } from 'node:perf_hooks';
import { setImmediate } from 'node:timers/promises';

type HookDone = (error?: unknown) => void;
type RequestHook = (request: { raw: IncomingMessage }, reply: unknown, done: HookDone) => void;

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
    const isBodyUnread = raw.readableFlowing === null;
    const joined = raw.headers[keyHeader] !== undefined && isBodyUnread ? joinBatch() : undefined;
    if (joined) waitWhileUnread(raw, joined, done);
    else done();
  });
}

/** Other code may begin to read the body, as to count its bytes. Fastify's parser must then begin too, or it would miss it. */
function waitWhileUnread(request: IncomingMessage, joined: Promise<void>, done: HookDone): void {
  const ownContext = new AsyncResource('idempotency batch');
  let isWaiting = true;

  function onReading(): void {
    ownContext.runInAsyncScope(goOn);
  }

  function onNewListener(event: string | symbol): void {
    if (event === 'data' || event === 'readable') onReading();
  }

  function goOn(): void {
    if (!isWaiting) return;
    isWaiting = false;
    request.off('newListener', onNewListener);
    request.off('resume', onReading);
    try {
      done();
    } catch (error) {
      // Fastify 4 does not catch what a body parser throws, which from here would end the process.
      done(error);
    }
  }

  // A stream that is resumed without a listener throws its data away, and says so just before it begins.
  request.on('resume', onReading);
  request.on('newListener', onNewListener);
  void joined.then(goOn);
}
