// Touches: adds a `data` listener to the socket of an ioredis client, and takes it off at once.
// Why: ioredis listens with `prependListener`, which Node does not count as listening. So each reply is buffered, and
// handed over a tick later. After one `on`, Node hands it over as it arrives.
// If it does not take: calls to Redis are slower, and nothing else changes.

import type { Duplex } from 'node:stream';

const patched = new WeakSet<Duplex>();
const ignore = (): void => {};

export interface SocketOwner {
  readonly stream?: Duplex;
}

export function skipReadBuffer({ stream: socket }: SocketOwner): void {
  if (!socket || patched.has(socket)) return;
  patched.add(socket);
  socket.on('data', ignore).off('data', ignore);
}
