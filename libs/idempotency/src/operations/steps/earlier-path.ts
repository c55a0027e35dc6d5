import type { StepCall } from '../../records/progress.js';

/** `repeatFailure`: the earlier attempt went on because this step failed. `diverged`: this run takes another path. */
export type Clearance = { kind: 'run' } | { kind: 'repeatFailure' } | { kind: 'diverged'; missing: string };

interface Waiter {
  /** The steps around the new work. */
  readonly ancestors: readonly string[];
  /** Its own earlier call, if that failed. */
  readonly failure: StepCall | undefined;
  resolve(clearance: Clearance): void;
}

/**
 * Keeps a resumed run on the path that earlier attempts took. New work waits until all their steps have been asked for.
 * If one never is, either a failure led to it, and that failure happens again, or the code has changed.
 */
export class EarlierPath {
  /** By parent, in the order in which they began. Only work inside a step waits for that step's children. */
  private readonly unasked = new Map<string | undefined, Set<StepCall>>();
  private readonly waiters = new Set<Waiter>();
  private timer?: NodeJS.Timeout;

  constructor(
    earlier: readonly StepCall[],
    private readonly branchWait: number,
  ) {
    for (const call of earlier) {
      if (!call.isUndo) this.unasked.set(call.parent, (this.unasked.get(call.parent) ?? new Set<StepCall>()).add(call));
    }
  }

  ask(call: StepCall): void {
    const siblings = this.unasked.get(call.parent);
    siblings?.delete(call);
    // Format 1 does not say which steps ran inside this one, but they all finished before it.
    for (const other of call.isFormat1 ? siblings! : []) {
      if (other.last > call.last) break;
      siblings!.delete(other);
    }
    this.clearWaiters();
  }

  /** Counts steps as asked for. */
  excuse(isExcused: (call: StepCall) => boolean): void {
    for (const calls of this.unasked.values()) for (const call of calls) if (isExcused(call)) calls.delete(call);
    this.clearWaiters();
  }

  /** Returns nothing where the work may run at once. */
  clear(ancestors: readonly string[], failure: StepCall | undefined): Promise<Clearance> | undefined {
    if (!this.isBlocked(ancestors)) return undefined;
    this.timer ??= setTimeout(() => this.stopWaiting(), this.branchWait);
    return new Promise((resolve) => this.waiters.add({ ancestors, failure, resolve }));
  }

  private isBlocked(ancestors: readonly string[]): boolean {
    return this.unasked.size > 0 && [undefined, ...ancestors].some((parent) => this.unasked.get(parent)?.size);
  }

  private missingFor({ ancestors }: Waiter): StepCall[] {
    return [undefined, ...ancestors].flatMap((parent) => [...(this.unasked.get(parent) ?? [])]);
  }

  private clearWaiters(): void {
    for (const waiter of this.waiters) if (!this.isBlocked(waiter.ancestors)) this.release(waiter, { kind: 'run' });
  }

  private stopWaiting(): void {
    const causes = this.likelyCauses();
    for (const waiter of causes) this.release(waiter, { kind: 'repeatFailure' });
    // The handler may now ask for what is missing, which clears the other waiters.
    if (causes.length > 0) return void this.timer?.refresh();
    for (const waiter of this.waiters)
      this.release(waiter, { kind: 'diverged', missing: this.missingFor(waiter)[0]!.name });
  }

  /** The failures that a missing step followed at once, or else the one that a missing step followed soonest. */
  private likelyCauses(): Waiter[] {
    const gaps = [...this.waiters].map((waiter) => {
      const failedAt = waiter.failure?.last ?? Infinity;
      const next = this.missingFor(waiter).reduce(
        (soonest, { first }) => (first > failedAt ? Math.min(soonest, first) : soonest),
        Infinity,
      );
      return { waiter, gap: next - failedAt };
    });
    const smallest = gaps.reduce((least, { gap }) => (gap < least ? gap : least), Number.MAX_SAFE_INTEGER);
    return gaps.filter(({ gap }) => gap === smallest).map(({ waiter }) => waiter);
  }

  private release(waiter: Waiter, clearance: Clearance): void {
    this.waiters.delete(waiter);
    waiter.resolve(clearance);
    if (this.waiters.size > 0) return;
    clearTimeout(this.timer);
    this.timer = undefined;
  }
}
