// Touches: corks the sockets of an ioredis client or cluster until the next tick. It reads each node's `stream`.
// Why: on a sharded Redis each call is a command of its own, and ioredis makes a system call for each. Its pipelines
// would avoid that, but fail or are redirected as a whole.
// If it does not take: calls to a sharded Redis are slower, and nothing else changes.

import type { SocketOwner } from './ioredis-socket.js';

/** Holds back the writes to these nodes until the next tick. */
export function corkUntilNextTick(nodes: SocketOwner[]): void {
  const sockets = nodes.flatMap(({ stream }) => stream ?? []);
  for (const socket of sockets) socket.cork();
  process.nextTick(() => {
    for (const socket of sockets) socket.uncork();
  });
}
