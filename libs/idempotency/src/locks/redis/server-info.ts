import { messageOf } from '../../errors.js';
import { within } from '../within.js';
import type { RedisConnection } from './redis-connection.js';

const ANSWER_TIME = 2000;
/** Once a primary has sent this much, a replica at offset 0 is one that is still loading its first copy. */
const LONG_HISTORY = 2 ** 20;

/** What `INFO replication` says. */
export interface Replication {
  /** Names a history of writes. A server gets a new one when it starts, and when it is promoted. */
  readonly id: string;
  readonly isPrimary: boolean;
  /** How many replicas are connected and have their first copy. */
  readonly replicas: number;
}

export function field(info: string, name: string): string | undefined {
  const start = info.indexOf(`\n${name}:`);
  return start < 0 ? undefined : /^\S*/.exec(info.slice(start + name.length + 2))![0];
}

export function replicationOf(info: string): Replication | undefined {
  const id = field(info, 'master_replid');
  if (!id) return undefined;
  const online =
    Number(field(info, 'master_repl_offset')) > LONG_HISTORY ? /state=online,offset=[1-9]/g : /state=online/g;
  return { id, isPrimary: field(info, 'role') === 'master', replicas: info.match(online)?.length ?? 0 };
}

/** Resolves to an empty text if the server does not let this user ask. */
export async function askInfo(server: RedisConnection, ...section: string[]): Promise<string> {
  try {
    return String(await server.send('info', section));
  } catch (error) {
    if (/^(NOPERM|ERR (unknown|unsupported) command)/.test(messageOf(error))) return '';
    throw error;
  }
}

export async function askReplication(server: RedisConnection): Promise<Replication | undefined> {
  return replicationOf(await within(ANSWER_TIME, askInfo(server, 'replication')));
}

export function askPrimaries(connection: RedisConnection): Promise<RedisConnection[]> {
  return within(ANSWER_TIME, connection.primaries());
}
