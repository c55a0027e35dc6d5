// Touches: listens to the response of a protected request. After a hang-up, makes accessors of its `closed` and `destroyed`.
// Why: on Node 24, `pipeline()` throws at the sight of a closed response, and these two reads are all that it does to it.
// If it does not take: a handler without `@Res()` that turns this error into its own 5xx is run again by a retry.
import type { ServerResponse } from 'node:http';

const CONNECTION_STATE = ['closed', 'destroyed'];
const LISTENER = Symbol('idempotency connection listener');

interface ConnectionListener {
  onConnectionUse(): void;
}

type WatchedResponse = ServerResponse & { [LISTENER]?: ConnectionListener };

/**
 * Tells the listener whenever some code listens for the response's close, or looks at its state after a hang-up.
 * The listener is kept on the response, and not in a closure or an object of its own. V8 would learn that such an
 * object lives as long as the response, and would put it and the whole operation behind it into the old heap.
 */
export function watchConnectionUse(response: WatchedResponse, listener: ConnectionListener): void {
  response[LISTENER] = listener;
  if (response.destroyed) return reportReads(response);
  // A `pipeline()` comes close to the limit by itself, and one more listener would make Node warn of a leak. 0 is no limit.
  const limit = response.getMaxListeners();
  if (limit > 0) response.setMaxListeners(limit + 1);
  response.on('close', onClose);
  response.on('newListener', onNewListener);
}

/**
 * A kept-alive socket holds its last response, which must not lead to an operation that has ended. And a response with
 * the accessors slows down Node's code for all responses, so a later hang-up adds none.
 */
export function stopWatchingConnectionUse(response: WatchedResponse, listener: ConnectionListener): void {
  // After an interceptor's `retry()`, the listener may be that of the next call.
  if (response[LISTENER] === listener) response[LISTENER] = undefined;
}

function onClose(this: WatchedResponse): void {
  if (this[LISTENER] && !this.writableEnded) reportReads(this);
}

function onNewListener(this: WatchedResponse, event: string | symbol): void {
  if (event === 'close') this[LISTENER]?.onConnectionUse();
}

function reportReads(response: WatchedResponse): void {
  for (const name of CONNECTION_STATE) {
    // The response has closed, so Node will not take either value back.
    let value: unknown = Reflect.get(response, name);
    Object.defineProperty(response, name, {
      configurable: true,
      get: (): unknown => {
        response[LISTENER]?.onConnectionUse();
        return value;
      },
      set: (assigned: unknown): void => {
        value = assigned;
      },
    });
  }
}
