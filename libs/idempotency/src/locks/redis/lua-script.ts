import { hash } from 'node:crypto';
import { messageOf } from '../../errors.js';
import type { RedisConnection } from './redis-connection.js';

interface Version {
  readonly source: string;
  readonly digest: string;
}

/**
 * Runs by its digest, and sends its source only to a server that does not know it.
 *
 * It selects its database itself, which holds for that run alone. A client that reconnects may be in database 0 for a
 * moment or for good, and a claim there would find no record. A number that the server refuses was never in use.
 */
export class LuaScript<Reply> {
  private readonly byDatabase: Version[] = [];

  constructor(private readonly source: string) {}

  run(connection: RedisConnection, keys: string[], args: string[], database = 0): Promise<Reply> {
    const { source, digest } = (this.byDatabase[database] ??= this.versionFor(database));
    const all = [digest, String(keys.length), ...keys, ...args];
    return connection.send('evalsha', all, keys[0]).catch((error: unknown) => {
      if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
      return connection.send('eval', all.with(0, source), keys[0]);
    }) as Promise<Reply>;
  }

  private versionFor(database: number): Version {
    const source = database === 0 ? this.source : `redis.pcall('SELECT', '${database}')\n${this.source}`;
    return { source, digest: hash('sha1', source, 'hex') };
  }
}

/** Whether a server has refused a command because its keys lie in different hash slots. */
export function isCrossSlot(error: unknown): boolean {
  return messageOf(error).includes('CROSSSLOT');
}
