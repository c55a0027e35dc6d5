import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import { Batcher } from '../batcher.js';
import {
  type Lock,
  type LockRecord,
  LockService,
  type OpenOptions,
  type UnfinishedQuery,
  type UnfinishedRecord,
} from '../lock.service.js';
import { BatchRunner } from './batch-runner.js';
import { checkDurability, hasHadReplica } from './boot-check.js';
import { FailoverWatch } from './failover-watch.js';
import { IndexKeys, prefixOf } from './index-keys.js';
import { IndexReader } from './index-reader.js';
import { isCrossSlot } from './lua-script.js';
import { PrimaryFinder } from './primary-finder.js';
import type { Call, Lease } from './record-call.js';
import type { Verb } from './record-script.js';
import { assertUsable, connectionOf } from './redis-clients.js';
import type { RedisClient } from './redis-connection.js';
import { askInfo, field } from './server-info.js';

/** What the store keeps for each prefix. */
interface Namespace {
  readonly keys: IndexKeys;
  readonly reader: IndexReader;
  readonly batcher: Batcher<Call, unknown>;
}

/** Large enough to spare system calls, and small enough that Redis works on one batch while Node prepares the next. */
const BATCH_SIZE = 32;
/** How long after it has promoted a replica Sentinel may still name the old primary. */
const PROMOTION_TIME = 2000;

/** Keeps records in Redis 6 or later, on a client that the app connects and closes. */
export class RedisLockService extends LockService {
  protected readonly finder: PrimaryFinder;
  private readonly watch: FailoverWatch;
  private readonly runner: BatchRunner;
  private readonly namespaces = new Map<string, Namespace>();
  /** A script cannot span hash slots, so calls are then sent singly. A single address shows it by saying CROSSSLOT. */
  private isSharded: boolean;

  constructor(readonly appClient: RedisClient) {
    super();
    assertUsable(appClient);
    this.finder = new PrimaryFinder(connectionOf(appClient));
    this.watch = new FailoverWatch(this.finder);
    this.runner = new BatchRunner(this.finder, this.watch);
    this.isSharded = this.finder.app.isCluster;
  }

  claim(key: string, { owner, lease, ttl }: Lock, data: string): Promise<LockRecord | undefined> {
    return this.call('claim', key, '', `${owner}:${ttl}:${data}`, lease + ttl);
  }

  read(key: string): Promise<LockRecord | undefined> {
    return this.call('read', key);
  }

  override peek(key: string): Promise<LockRecord | undefined> {
    return this.call('peek', key);
  }

  extend(key: string, { owner, lease, ttl }: Lock, entry: string): Promise<boolean> {
    return this.call(lease === 0 ? 'unlock' : 'extend', key, `${owner}:`, entry, lease + ttl);
  }

  finish(key: string, owner: string, data: string, ttl: number): Promise<boolean> {
    return this.call('finish', key, `${owner}:`, `:${data}`, ttl);
  }

  remove(key: string, owner: string): Promise<boolean> {
    return this.call('remove', key, `${owner}:`);
  }

  takeOver(key: string, seen: string, { owner, lease, ttl }: Lock, data: string): Promise<boolean> {
    return this.call('takeOver', key, seen, `${owner}:${ttl}:${data}`, lease + ttl);
  }

  override async listUnfinished({ prefix, after = '', limit }: UnfinishedQuery): Promise<UnfinishedRecord[]> {
    const { reader } = this.namespace(prefix);
    const records: UnfinishedRecord[] = [];
    while (records.length < limit) {
      const positions = await this.readIndex(reader, after, limit - records.length);
      if (positions.length === 0) break;
      const page = positions.map(async (position) => {
        const key = reader.keyOf(position);
        const lease = await this.call<Lease | undefined>('describe', key);
        return lease ? [{ key, ...lease, position }] : [];
      });
      for (const record of (await Promise.all(page)).flat()) records.push(record);
      after = positions.at(-1)!;
    }
    return records;
  }

  override async open({ allowVolatileStore = false }: OpenOptions = {}): Promise<void> {
    let infos: string[];
    try {
      infos = await Promise.all((await this.finder.app.primaries()).map((primary) => askInfo(primary)));
    } catch (error) {
      this.watch.start();
      return logger.warn(`Could not check whether Redis can evict keys or forget them: ${messageOf(error)}`);
    }
    checkDurability(infos, allowVolatileStore);
    await this.finder.learnDatabase();
    this.watch.start();
    await this.watch.poll();

    // This may be the middle of a failover, in which the old primary has just lost its replica to a promotion.
    const [info = ''] = infos;
    if (this.finder.app.isCluster || !hasHadReplica(info) || field(info, 'connected_slaves') !== '0') return;
    await sleep(PROMOTION_TIME);
    await this.watch.searchForPrimary();
  }

  override async close(): Promise<void> {
    await this.runner.close();
    this.watch.stop();
  }

  private call<Result>(verb: Verb, key: string, guard = '', value = '', lifetime = 0): Promise<Result> {
    const call: Call = { verb, key, guard, value, lifetime: String(lifetime) };
    const { keys, batcher } = this.namespace(prefixOf(key));
    return (
      this.isSharded ? this.runAlone(call, keys) : batcher.add(call, value.length + guard.length)
    ) as Promise<Result>;
  }

  private async runAlone(call: Call, keys: IndexKeys): Promise<unknown> {
    return (await this.runner.run([call], keys.inSlotOf(call.key)))[0];
  }

  private runTogether(calls: Call[], keys: IndexKeys): Promise<unknown[]> {
    return this.runner.run(calls, keys.single).catch((error: unknown) => {
      if (!isCrossSlot(error)) throw error;
      this.isSharded = true;
      return calls.map((call) => this.runAlone(call, keys));
    });
  }

  private async readIndex(reader: IndexReader, after: string, count: number): Promise<string[]> {
    try {
      if (!this.isSharded) return await reader.fromSingle(this.finder.connection, after, count);
    } catch (error) {
      if (!isCrossSlot(error)) throw error;
      this.isSharded = true;
    }
    return reader.fromSlots(this.finder.connection, after, count);
  }

  private namespace(prefix: string): Namespace {
    let namespace = this.namespaces.get(prefix);
    if (!namespace) {
      const keys = new IndexKeys(prefix, this.finder.app.keyPrefix);
      const batcher = new Batcher((calls: Call[]) => this.runTogether(calls, keys), BATCH_SIZE);
      this.namespaces.set(prefix, (namespace = { keys, reader: new IndexReader(keys), batcher }));
    }
    return namespace;
  }
}
