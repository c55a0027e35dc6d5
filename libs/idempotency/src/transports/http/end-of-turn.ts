import type { IncomingHttpHeaders } from 'node:http';
import { setImmediate } from 'node:timers/promises';

type PreHandler = (request: { headers: IncomingHttpHeaders }, reply: unknown, done: () => void) => void;

export interface HasPreHandlers {
  addHook(name: 'preHandler', hook: PreHandler): void;
}

let shared: Promise<void> | undefined;

/**
 * Resolves once the event loop has read the requests that are already there; it waits for no others. They are then
 * handled back to back, while that code is in the processor's caches, which takes a fraction of the time.
 */
export function endOfTurn(): Promise<void> {
  return (shared ??= setImmediate().then(() => (shared = undefined)));
}

/** On Fastify, requests that have a key also pass Nest's guards and interceptors back to back. */
export function addEndOfTurnHook(server: HasPreHandlers, keyHeader: string): void {
  server.addHook('preHandler', ({ headers }, _reply, done) => {
    if (headers[keyHeader] === undefined) done();
    else void endOfTurn().then(done);
  });
}
