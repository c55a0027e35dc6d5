import { hash } from 'node:crypto';
import { messageOf } from '../../errors.js';
import type { RedisConnection } from './redis-connection.js';

/** Runs by its digest, and sends its source only to a server that does not know it. */
export class LuaScript<Reply> {
  private readonly digest: string;

  constructor(private readonly source: string) {
    this.digest = hash('sha1', source, 'hex');
  }

  run(connection: RedisConnection, keys: string[], args: string[]): Promise<Reply> {
    const all = [this.digest, String(keys.length), ...keys, ...args];
    return connection.send('evalsha', all, keys[0]).catch((error: unknown) => {
      if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
      return connection.send('eval', all.with(0, this.source), keys[0]);
    }) as Promise<Reply>;
  }
}

/** Whether a server has refused a command because its keys lie in different hash slots. */
export function isCrossSlot(error: unknown): boolean {
  return messageOf(error).includes('CROSSSLOT');
}
