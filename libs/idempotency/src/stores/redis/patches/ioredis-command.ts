// Touches: learns ioredis's `Command` class from a client's method, and gives it arrays with a `flat` of their own. It
// empties such an array once its command has succeeded.
// Why: ioredis calls `flat` on the arguments of each command, which is slow enough to show in a lone request. The class
// is public, but an import of it would stop an app without ioredis from bundling.
// If it does not take: without the class the boot stops. If ioredis does not call `flat`, nothing changes.

import { ignoreError } from '../../../core/promises.js';

type CommandClass = new (name: string, args: string[], options: object) => object;

export interface CommandSender {
  readonly options: { keyPrefix?: string };
  createBuiltinCommand?(name: string): { string?(this: object): CommandClass | undefined };
  sendCommand(command: object): unknown;
}

/**
 * Returns a function that sends a command past ioredis's automatic pipelines, which on a cluster fail or are redirected
 * as a whole.
 */
export function senderFor(client: CommandSender): (name: string, args: string[]) => Promise<unknown> {
  // ioredis builds a `Command` and hands it to `this.sendCommand`. The stand-in catches it, and nothing is sent.
  const standIn = { options: {}, sendCommand: (command: object): unknown => command.constructor };
  const Command = client.createBuiltinCommand?.('ping').string?.call(standIn);
  if (typeof Command !== 'function') {
    throw new TypeError('RedisLockService needs the ioredis client itself, not a wrapper.');
  }
  return (name, args) => {
    const options = { keyPrefix: client.options.keyPrefix, replyEncoding: 'utf8' };
    const ownArgs = alreadyFlat(args);
    const reply = client.sendCommand(new Command(name, ownArgs, options)) as Promise<unknown>;
    // A command stays in V8's old heap, and would keep its records there. One that has failed may yet be sent.
    reply.then(() => (ownArgs.length = 0), ignoreError);
    return reply;
  };
}

/** A copy, since ioredis puts its `keyPrefix` before the keys in place. */
function alreadyFlat(args: string[]): string[] {
  const copy = args.slice();
  copy.flat = itself as typeof copy.flat;
  return copy;
}

function itself(this: string[]): string[] {
  return this;
}
