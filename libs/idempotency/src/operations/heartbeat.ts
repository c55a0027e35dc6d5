import { performance } from 'node:perf_hooks';
import { type Listed, Roster } from './roster.js';

const BEATS_PER_LEASE = 10;
const MAX_INTERVAL = 1000;

export interface Beating extends Listed {
  readonly owner: string;
  /** Its work never ran, so it has no answer to lose. */
  readonly isGivenBack: boolean;
  beat(now: number): void;
}

/** The executions that this process keeps alive, on one timer for all. */
export class Heartbeat {
  private readonly members = new Roster<Beating>();
  private timer?: NodeJS.Timeout;
  private interval = Infinity;

  get size(): number {
    return this.members.size;
  }

  /** How many have work or an answer that is not stored yet. */
  get unfinished(): number {
    return this.members.list().filter((member) => !member.isGivenBack).length;
  }

  add(member: Beating, lease: number): void {
    this.members.add(member);
    const interval = Math.min(lease / BEATS_PER_LEASE, MAX_INTERVAL);
    if (interval >= this.interval) return;
    this.stop();
    this.interval = interval;
    this.timer = setInterval(() => this.beat(), interval).unref();
  }

  delete(member: Beating): void {
    this.members.delete(member);
  }

  has(owner: string): boolean {
    return this.members.list().some((member) => member.owner === owner);
  }

  stop(): void {
    clearInterval(this.timer);
    this.interval = Infinity;
  }

  private beat(): void {
    const now = performance.now();
    for (const member of this.members.list()) member.beat(now);
    if (this.members.size === 0) this.stop();
  }
}
