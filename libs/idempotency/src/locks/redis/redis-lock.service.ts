import { messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import { Batcher } from '../batcher.js';
import { type Lock, type LockRecord, LockService } from '../lock.service.js';
import { connectionOf, type RedisClient, type RedisConnection } from './redis-connection.js';
import { SCRIPT, SCRIPT_SHA, type Verb } from './redis-script.js';

type Call = [key: string, verb: Verb, guard: string, value: string, lifetime: string];
type Reply = 0 | 1 | string | [record: string, timeToLive: number];

/** Small enough that Redis works on one batch while Node prepares the next. */
const BATCH_SIZE = 16;

/** Keeps records in Redis 6 or later, on a client that the app connects and closes. */
export class RedisLockService extends LockService {
  protected redis: RedisConnection;
  private readonly batcher = new Batcher<Call, unknown>((calls) => this.evaluate(calls), BATCH_SIZE);

  constructor(client: RedisClient) {
    super();
    this.redis = connectionOf(client);
  }

  claim(key: string, lock: Lock, data: string): Promise<LockRecord | undefined> {
    return this.call([key, 'claim', '', locked(lock, data), lifetimeOf(lock)]);
  }

  read(key: string): Promise<LockRecord | undefined> {
    return this.call([key, 'read', '', '', '']);
  }

  extend(key: string, lock: Lock, entry: string): Promise<boolean> {
    return this.call([key, 'extend', `${lock.owner}:`, entry, lifetimeOf(lock)]);
  }

  finish(key: string, owner: string, data: string, ttl: number): Promise<boolean> {
    return this.call([key, 'finish', `${owner}:`, `:${data}`, String(ttl)]);
  }

  remove(key: string, owner: string): Promise<boolean> {
    return this.call([key, 'remove', `${owner}:`, '', '']);
  }

  takeOver(key: string, seen: string, lock: Lock, data: string): Promise<boolean> {
    return this.call([key, 'takeOver', seen, locked(lock, data), lifetimeOf(lock)]);
  }

  override async open(): Promise<void> {
    const policy = await this.evictionPolicy().catch((error: unknown) => {
      logger.warn(`Could not check whether Redis can evict keys: ${messageOf(error)}`);
    });
    if (!policy) return;
    this.reportEviction(
      `Redis can evict keys (maxmemory-policy ${policy}), and a request whose record is evicted runs again. ` +
        'Set maxmemory-policy to noeviction.',
    );
  }

  protected reportEviction(message: string): void {
    logger.warn(message);
  }

  private async evictionPolicy(): Promise<string | undefined> {
    const primaries = await this.redis.primaries();
    const reports = await Promise.all(primaries.map(async (send) => String(await send('info', ['memory']))));
    return reports
      .filter((report) => /^maxmemory:[1-9]/m.test(report))
      .map((report) => /^maxmemory_policy:(\S+)/m.exec(report)?.[1])
      .find((policy) => policy !== 'noeviction');
  }

  private call<Result>(call: Call): Promise<Result> {
    // A script cannot span a cluster's slots, and two hashed keys hardly ever share one.
    const result = this.redis.isCluster
      ? this.evaluate([call]).then(([only]) => only)
      : this.batcher.add(call, call[3].length);
    return result as Promise<Result>;
  }

  private async evaluate(calls: Call[]): Promise<unknown[]> {
    const plan: string[] = [];
    for (const call of calls) plan.push(call[1], call[2], call[4]);
    const args = [SCRIPT_SHA, String(calls.length)];
    for (const call of calls) args.push(call[0]);
    args.push(JSON.stringify(plan));
    for (const call of calls) args.push(call[3]);
    const replies = (await this.redis.send('evalsha', args, args[2]).catch((error: unknown) => {
      if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
      return this.redis.send('eval', args.with(0, SCRIPT), args[2]);
    })) as Reply[];
    return calls.map(([, verb], index) =>
      verb === 'claim' || verb === 'read' ? recordOf(replies[index]!) : String(replies[index]) === '1',
    );
  }
}

function locked({ owner, ttl }: Lock, data: string): string {
  return `${owner}:${ttl}:${data}`;
}

function lifetimeOf({ lease, ttl }: Lock): string {
  return String(lease + ttl);
}

function recordOf(reply: Reply): LockRecord | undefined {
  if (reply === 0 || reply === '0') return undefined; // ioredis can be set to give numbers as strings.
  if (!Array.isArray(reply)) return { owner: '', locked: false, data: String(reply).slice(1) };
  const record = String(reply[0]);
  const [head = '', owner = '', ttl = Infinity] = /^([\w-]+):(\d+):/.exec(record) ?? [];
  return { owner, locked: reply[1] > Number(ttl), data: record.slice(head.length) };
}
