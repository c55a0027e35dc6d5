import { messageOf } from '../../core/errors.js';
import { ignoreError, timeLimit } from '../../core/promises.js';
import {
  type DueQuery,
  type Lock,
  type LockRecord,
  LockService,
  type OpenOptions,
  type OwnedRecord,
  type Plan,
  type RecordCount,
  type ReviewQuery,
  type UnfinishedQuery,
  type UnfinishedRecord,
} from '../../core/store/lock.service.js';
import { Batcher } from '../batcher.js';
import { StoreCheck } from '../store-check.js';
import { checkDurability, examine, VolatileStoreError } from './boot-check.js';
import { FailoverWatch } from './failover/failover-watch.js';
import { PrimaryFinder } from './failover/primary-finder.js';
import { IndexKeys, prefixOf } from './index/index-keys.js';
import { IndexReader } from './index/index-reader.js';
import { tagOfQueue, TAGS } from './index/plan-script.js';
import { isCrossSlot } from './lua-script.js';
import { BatchRunner } from './records/batch-runner.js';
import type { LeaseReport, RecordCall } from './records/record-call.js';
import type { Verb } from './records/record-script.js';
import { assertUsable, connectionOf } from './redis-clients.js';
import type { RedisClient } from './redis-connection.js';

/** What the store keeps for each prefix. */
interface Namespace {
  readonly keys: IndexKeys;
  readonly reader: IndexReader;
  readonly batcher: Batcher<RecordCall, unknown>;
}

/**
 * Large enough to spare system calls, and small enough that Redis works on one batch while Node prepares the next.
 * A batch stays far below the 5 s of `busy-reply-threshold`, after which Redis by default answers others with BUSY.
 */
const BATCH_SIZE = 32;
/** For how many milliseconds the replies of a sharded Redis wait for the rest of their batch. */
const SHARD_PATIENCE = 2;

/** Keeps records in Redis 6 or later, on a client that the app connects and closes. */
export class RedisLockService extends LockService {
  protected readonly finder: PrimaryFinder;
  private readonly watch: FailoverWatch;
  private readonly runner: BatchRunner;
  private readonly check = new StoreCheck({
    look: (isStrict) => this.checkServers(isStrict),
    isFatal: (error) => error instanceof VolatileStoreError,
  });
  private readonly namespaces = new Map<string, Namespace>();
  /** Most apps have one prefix, so remembering the last saves each call from cutting its key and looking it up. */
  private lastUsed?: Namespace;

  constructor(readonly appClient: RedisClient) {
    super();
    assertUsable(appClient);
    this.finder = new PrimaryFinder(connectionOf(appClient));
    this.watch = new FailoverWatch(this.finder);
    this.runner = new BatchRunner(this.finder, this.watch);
  }

  claim(key: string, lock: Lock, data: string): Promise<LockRecord | undefined> {
    if (this.check.isPending) {
      return this.check.claim(
        () => this.claim(key, lock, data),
        () => this.peek(key),
      );
    }
    const { owner, lease, ttl } = lock;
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

  async takeOver(key: string, seen: string, { owner, lease, ttl }: Lock, data: string): Promise<boolean> {
    await this.check.pass();
    return this.call('takeOver', key, seen, `${owner}:${ttl}:${data}`, lease + ttl);
  }

  override listUnfinished(query: UnfinishedQuery): Promise<UnfinishedRecord[]> {
    const { onlyAbandoned } = query;
    const range = onlyAbandoned
      ? { tags: [TAGS.abandoned], onlyPlans: true }
      : { tags: [TAGS.waiting, TAGS.abandoned] };
    return this.namespace(query.prefix).reader.collect(range, query, async (key, position) => {
      const lease = await this.call<LeaseReport | undefined>('describe', key);
      const isListed = onlyAbandoned ? lease?.standing === TAGS.abandoned : lease?.standing !== TAGS.finished;
      return lease && isListed ? { ...owned(key, lease), position } : undefined;
    });
  }

  override plan(key: string, owner: string, { standing, reviewIn, turn }: Plan): Promise<boolean> {
    const plan = { standing: TAGS[standing], reviewIn, queue: turn && tagOfQueue(turn.queue), dueIn: turn?.dueIn };
    const { survey } = this.namespaceOf(key).reader;
    return this.call<boolean>('plan', key, `${owner}:`, JSON.stringify(plan)).finally(() => survey.forgetSlots());
  }

  override listForReview({ prefix, limit }: ReviewQuery): Promise<OwnedRecord[]> {
    return this.namespace(prefix).reader.collect({ tags: [TAGS.review], onlyDue: true }, { limit }, async (key) => {
      // The verb checks the record itself, since an entry of the index may be out of date.
      const lease = await this.call<LeaseReport | undefined>('review', key);
      return lease && owned(key, lease);
    });
  }

  override takeDue({ prefix, queue, limit, holdFor, newestFirst }: DueQuery): Promise<OwnedRecord[]> {
    const tag = tagOfQueue(queue);
    const range = { tags: [tag], onlyPlans: true, onlyDue: true, newestFirst };
    return this.namespace(prefix).reader.collect(range, { limit }, async (key) => {
      const lease = await this.call<LeaseReport | undefined>('takeTurn', key, tag, '', holdFor);
      return lease && owned(key, lease);
    });
  }

  override countUnfinished(prefix: string): Promise<RecordCount> {
    return this.namespace(prefix).reader.count();
  }

  /** Writes nothing. The key is under a prefix that is in use, since an ACL may allow no other. */
  override async ping(): Promise<void> {
    await this.check.pass();
    const [prefix = 'idempotency'] = this.namespaces.keys();
    await this.call('ping', `${prefix}::ping`).catch((error: unknown) => {
      // A server that is full or short of replicas is still there, and can answer retries.
      if (!/^(OOM|NOREPLICAS)/.test(messageOf(error))) throw error;
    });
  }

  override async open({ allowVolatileStore = false, storeTimeout }: OpenOptions = {}): Promise<void> {
    const { finder, watch } = this;
    finder.timer.timeout = storeTimeout ?? finder.timer.timeout;
    watch.allowsLoss = allowVolatileStore;
    // The question goes out now, ahead of any later `select()`. If it fails, the check or the first call asks again.
    finder.database.learn().catch(() => {});
    await this.check.open(allowVolatileStore);
    watch.start();
  }

  override async close(): Promise<void> {
    await this.runner.close();
    this.watch.stop();
  }

  private async checkServers(isStrict: boolean): Promise<void> {
    const { finder, watch } = this;
    const primaries = await Promise.all((await finder.connection.primaries()).map(examine));
    checkDurability(primaries, isStrict);
    await finder.database.learn();
    watch.isBlind = primaries.some(({ failoverRisk }) => failoverRisk !== undefined);
    watch.start();
    await watch.settle();
  }

  private call<Result>(verb: Verb, key: string, guard = '', value = '', lifetime = 0): Promise<Result> {
    const call: RecordCall = { verb, key, guard, value, lifetime: String(lifetime) };
    return this.namespaceOf(key).batcher.add(call, value.length + guard.length) as Promise<Result>;
  }

  private runBatch(calls: RecordCall[], keys: IndexKeys): Promise<unknown[]> {
    if (this.finder.isSharded) return this.runSharded(calls, keys);
    return this.runner.run(calls, keys.single).catch((error: unknown) => {
      if (!isCrossSlot(error)) throw error;
      // The address leads to a sharded Redis. It has run nothing of the batch, so each call can be sent again.
      this.finder.isSharded = true;
      return this.runSharded(calls, keys);
    });
  }

  /**
   * A script cannot span hash slots, so each call is one of its own. The callers still go on together, which takes far
   * less CPU than going on shard by shard. If a call fails or is slow, each caller gets its own call's promise.
   */
  private async runSharded(calls: RecordCall[], keys: IndexKeys): Promise<unknown[]> {
    this.finder.connection.gatherWrites?.();
    const results = calls.map((call) => this.runAlone(call, keys));
    const allResults = Promise.all(results).catch(ignoreError);
    return (await Promise.race([allResults, timeLimit(SHARD_PATIENCE)])) ?? results;
  }

  private runAlone(call: RecordCall, keys: IndexKeys): Promise<unknown> {
    const indexes = keys.inSlot(keys.slotOf(call.key));
    return this.runner.run([call], indexes).then(([result]) => result);
  }

  private namespaceOf(key: string): Namespace {
    if (!this.lastUsed?.keys.covers(key)) this.lastUsed = this.namespace(prefixOf(key));
    return this.lastUsed;
  }

  private namespace(prefix: string): Namespace {
    const known = this.namespaces.get(prefix);
    if (known) return known;

    const keys = new IndexKeys(prefix, this.finder.app.keyPrefix);
    const reader = new IndexReader(this.finder, keys);
    const batcher = new Batcher((calls: RecordCall[]) => this.runBatch(calls, keys), BATCH_SIZE);
    const namespace = { keys, reader, batcher };
    this.namespaces.set(prefix, namespace);
    return namespace;
  }
}

function owned(key: string, { owner, ttl, idleFor }: LeaseReport): OwnedRecord {
  return { key, owner, ttl, idleFor };
}
