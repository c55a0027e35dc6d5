import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import type { OwnConnection } from './redis-connection.js';
import { ReplicaWait } from './replica-wait.js';

/** Longer than a failover takes to reach the old primary. With the time to notice a loss, it stays under 30 s. */
export const GRACE_TIME = 25_000;
/** A primary that has not been heard of for this long cannot be reached, or is no longer in use. */
const OUT_OF_SIGHT = 5000;
const GATHER_TIME = 25;

/**
 * The replicas of one primary. Any of them may be promoted, so a write counts once all of them have it. If one goes
 * missing, it may be the new primary: writes then do not count until it is back, or until `GRACE_TIME` has passed.
 */
export class ReplicaSet {
  /** How many replicas a write has to reach. */
  required = 0;
  private online = 0;
  /** How many of those online have fallen behind. */
  private behind = 0;
  private trouble?: { since: number; cause: string };
  private seenAt = performance.now();
  private index?: string;
  private current: Promise<unknown> = Promise.resolve();
  private next?: Promise<void>;
  private later?: Promise<void>;
  private isProbing = false;
  private readonly forWrites: ReplicaWait;
  private readonly forProbes: ReplicaWait;

  constructor(
    readonly id: string,
    connect: () => Promise<OwnConnection>,
  ) {
    this.forWrites = new ReplicaWait(id, connect);
    this.forProbes = new ReplicaWait(id, connect);
  }

  get missesReplica(): boolean {
    return this.online - this.behind < this.required;
  }

  get isInTrouble(): boolean {
    return this.trouble !== undefined && performance.now() - this.seenAt < OUT_OF_SIGHT;
  }

  /** Takes the number of replicas that the primary reports, and one of its indexes if that is known. */
  observe(online: number, index = this.index): void {
    const now = performance.now();
    // Time in which the primary could not be reached does not count: it may have been replaced only just now.
    if (now - this.seenAt > OUT_OF_SIGHT) this.trouble = undefined;
    if (online > this.online && online - this.behind >= this.required) this.trouble = undefined;
    this.behind = Math.max(0, this.behind - Math.max(0, this.online - online));
    [this.online, this.index, this.seenAt] = [online, index, now];
    this.required = Math.max(this.required, online - this.behind);

    if (this.missesReplica) this.trouble ??= { since: now, cause: 'it has disconnected' };
    if (this.trouble && now - this.trouble.since >= GRACE_TIME) this.giveUp(this.trouble.cause);
  }

  /** Resolves once the replicas have every write that the primary has answered. Callers share the next `WAIT`. */
  confirm(): Promise<void> {
    if (this.next) return this.next;
    const next = this.current.then(() => {
      this.next = undefined;
      return this.wait();
    });
    this.current = next.catch(() => {});
    return (this.next = next);
  }

  /** The same for writes that nobody waits for. They share fewer `WAIT`s, so that claims do not queue behind them. */
  confirmLater(): Promise<void> {
    return (this.later ??= sleep(GATHER_TIME).then(() => {
      this.later = undefined;
      return this.confirm();
    }));
  }

  /** Called every second. Finds out whether replicas that fell behind have caught up. */
  async probe(): Promise<void> {
    if (performance.now() - this.seenAt > OUT_OF_SIGHT) return this.close();
    if (this.isProbing || !this.index || (this.behind === 0 && (!this.trouble || this.missesReplica))) return;
    this.isProbing = true;
    const count = await this.forProbes.count(this.index, this.online).catch(() => undefined);
    this.isProbing = false;
    if (count === undefined) return;
    this.behind = Math.max(0, this.online - count);
    if (!this.missesReplica) this.trouble = undefined;
  }

  close(): void {
    this.forWrites.close();
    this.forProbes.close();
  }

  private async wait(): Promise<void> {
    const [since, { required }] = [performance.now(), this];
    if (required === 0) return;
    try {
      if (this.missesReplica) throw new Error('it is missing');
      const count = await this.forWrites.count(this.index!, required);
      if (count < required) {
        this.behind = Math.max(0, this.online - count);
        throw new Error('it has not answered');
      }
      if (!this.missesReplica) this.trouble = undefined;
    } catch (error) {
      this.trouble ??= { since, cause: messageOf(error) };
      throw new Error(`A replica of Redis has not confirmed the write: ${messageOf(error)}`, { cause: error });
    }
  }

  private giveUp(cause: string): void {
    // With no replica missing, it is `WAIT` itself that fails.
    if (!this.missesReplica) this.behind = this.online;
    this.required = this.online - this.behind;
    this.trouble = undefined;
    logger.error(
      `A replica of Redis has confirmed no write for ${GRACE_TIME / 1000} s (${cause}). New keys are served again, ` +
        `with ${this.required} replicas. Until it is back, a failover can lose records and run their requests twice.`,
    );
  }
}
