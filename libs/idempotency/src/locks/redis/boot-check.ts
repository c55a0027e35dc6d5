import { logger } from '../../logger.js';
import { field } from './server-info.js';

interface Risk {
  /** Whether it stops a boot in production. Otherwise it is a warning. */
  readonly isFatal: boolean;
  readonly onlyInProduction: boolean;
  readonly message: string;
}

/** Warns of what could make these primaries forget a record, or stops the boot. `infos` are their replies to INFO. */
export function checkDurability(infos: string[], allowVolatileStore: boolean): void {
  const isStrict = process.env.NODE_ENV === 'production' && !allowVolatileStore;
  const risks = infos.flatMap((info) => [evictionRisk(info), restartRisk(info)]).filter((risk) => risk !== undefined);
  const messagesOf = (some: Risk[]): string[] => [...new Set(some.map(({ message }) => message))];

  const fatal = messagesOf(risks.filter(({ isFatal }) => isFatal && isStrict));
  if (fatal.length > 0) {
    throw new Error(
      `${fatal.join(' ')} Or give IdempotencyModule a "lock" on another server, or accept the risk with ` +
        '"allowVolatileStore: true".',
    );
  }
  for (const message of messagesOf(risks.filter((risk) => isStrict || !risk.onlyInProduction))) logger.warn(message);
}

function evictionRisk(info: string): Risk | undefined {
  const policy = field(info, 'maxmemory_policy');
  if (policy === undefined) {
    const message = 'Could not check whether Redis can evict keys. Make sure that maxmemory-policy is noeviction.';
    return { isFatal: false, onlyInProduction: false, message };
  }
  if (policy === 'noeviction' || field(info, 'maxmemory') === '0') return undefined;
  const message =
    `Redis can evict keys (maxmemory-policy ${policy}), and a request whose record is evicted runs again. ` +
    'Set maxmemory-policy to noeviction.';
  return { isFatal: field(info, 'maxmemory') !== undefined, onlyInProduction: false, message };
}

function restartRisk(info: string): Risk | undefined {
  const [appendOnly, replicas] = [field(info, 'aof_enabled'), field(info, 'connected_slaves')];
  if (appendOnly === '1' || Number(replicas) > 0) return undefined;
  if (appendOnly === undefined || replicas === undefined) {
    const message = 'Could not check whether Redis has appendonly or a replica. Make sure that it has one of them.';
    return { isFatal: false, onlyInProduction: true, message };
  }
  const message =
    'Redis has neither appendonly nor a replica, so a restart loses records and their requests run again. ' +
    'Set appendonly to yes, or add a replica.';
  return { isFatal: !hasHadReplica(info), onlyInProduction: true, message };
}

/** A server keeps a backlog for an hour after its last replica has left, and a promoted one knows its former id. */
export function hasHadReplica(info: string): boolean {
  return field(info, 'repl_backlog_active') === '1' || /[^0]/.test(field(info, 'master_replid2') ?? '');
}
