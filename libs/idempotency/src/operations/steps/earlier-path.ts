import { performance } from 'node:perf_hooks';
import type { StepCall } from '../../records/progress.js';
import { likelyCauses } from './likely-causes.js';

/** The longest that work waits for a branch that is known to be alive. */
const MAX_PATIENCE = 30_000;
/** Each guess costs a wait, so after this many, every failure that can be the cause happens again. */
const MAX_GUESSES = 2;

/** `repeatFailure`: the earlier attempt went on because this step failed. `diverged`: this run takes another path. */
export type Clearance = { kind: 'run' } | { kind: 'repeatFailure' } | { kind: 'diverged'; missing: string };

/** The name of the step that a call is inside of, or nothing at the top. */
export type Parent = string | undefined;

interface Waiter {
  /** The places whose steps it waits for. */
  readonly parents: readonly Parent[];
  /** Its own earlier call, if that failed. */
  readonly failure: StepCall | undefined;
  /** When a failure beside it happened again. The handler may have given both up, as `Promise.all` does. */
  heldAt?: number;
  resolve(clearance: Clearance): void;
}

/**
 * Keeps a resumed run on the path that earlier attempts took. New work waits until all their steps have been asked for.
 * If one never is, either a failure led to it, and that failure happens again, or the code has changed.
 */
export class EarlierPath {
  /** By parent, in the order in which they began. Only work inside a step waits for that step's children. */
  private readonly unasked = new Map<Parent, Set<StepCall>>();
  /** The next calls of steps that have just failed again, and until when the handler may be pausing before each. */
  private readonly expected = new Map<StepCall, number>();
  /** The calls that a failure led straight to, by that failure's `last`. */
  private readonly followers = new Map<number, StepCall>();
  private readonly waiters = new Set<Waiter>();
  private guesses = 0;
  private timer?: NodeJS.Timeout;

  /** `working` holds the names of the steps whose work is running. */
  constructor(
    earlier: readonly StepCall[],
    private readonly branchWait: number,
    private readonly working: ReadonlySet<string>,
  ) {
    for (const call of earlier) {
      if (call.follows !== undefined) this.followers.set(call.follows, call);
      if (!call.isUndo) this.unasked.set(call.parent, (this.unasked.get(call.parent) ?? new Set<StepCall>()).add(call));
    }
  }

  /** `next` is the following call of the same step, if there was one. */
  ask(call: StepCall, next?: StepCall): void {
    const siblings = this.unasked.get(call.parent);
    if (!siblings?.delete(call)) return;
    // Format 1 does not say which steps ran inside this one, but they all finished before it.
    for (const other of call.isFormat1 ? siblings : []) {
      if (other.last > call.last) break;
      siblings.delete(other);
    }
    this.expected.delete(call);
    // Twice the earlier pause leaves room for jitter.
    if (next)
      this.expected.set(next, performance.now() + Math.min(2 * (next.startedAt! - call.startedAt!), MAX_PATIENCE));
    this.timer?.refresh();
    if (siblings.size === 0) this.clearWaiters();
  }

  /** Whether the failure is known to have led to a step that is still missing. Then there is nothing to wait for. */
  ledOn(failure: StepCall): boolean {
    const follower = this.followers.get(failure.last);
    return follower !== undefined && this.unasked.get(follower.parent)?.has(follower) === true;
  }

  /** Counts steps as asked for. */
  excuse(isExcused: (call: StepCall) => boolean): void {
    for (const calls of this.unasked.values()) for (const call of calls) if (isExcused(call)) calls.delete(call);
    this.clearWaiters();
  }

  /** Returns nothing where the work may run at once. */
  clear(parents: readonly Parent[], failure: StepCall | undefined): Promise<Clearance> | undefined {
    if (!this.isBlocked(parents)) return undefined;
    this.timer ??= setTimeout(() => this.onQuiet(), this.branchWait);
    return new Promise((resolve) => this.waiters.add({ parents, failure, resolve }));
  }

  /** The handler or the method has ended without the failures that were held back, so they stay failures. */
  dropHeld(isDropped: (failure: StepCall) => boolean = () => true): void {
    for (const waiter of this.waiters)
      if (waiter.heldAt !== undefined && isDropped(waiter.failure!)) this.release(waiter, { kind: 'repeatFailure' });
  }

  private isBlocked(parents: readonly Parent[]): boolean {
    return parents.some((parent) => this.unasked.get(parent)?.size);
  }

  private clearWaiters(): void {
    for (const waiter of this.waiters)
      if (waiter.heldAt === undefined && !this.isBlocked(waiter.parents)) this.release(waiter, { kind: 'run' });
  }

  /** No step has been asked for in a while, so the handler is taken to be waiting for the waiters. */
  private onQuiet(): void {
    const now = performance.now();
    this.timer!.refresh();
    const blocked = [...this.waiters].filter(({ parents }) => this.isBlocked(parents));
    if (blocked.length === 0) return this.runHeld(now);
    if ([...this.expected.values()].some((until) => now < until)) return;

    const causes = likelyCauses(blocked, this.unasked, ++this.guesses > MAX_GUESSES);
    if (causes.length === 0) return blocked.forEach((waiter) => this.refuse(waiter));
    // The handler may now ask for what is missing.
    for (const waiter of causes) this.release(waiter, { kind: 'repeatFailure' });
    for (const waiter of this.waiters) if (waiter.failure) waiter.heldAt = now;
  }

  /** While another step is at work, such as a refund, the handler may be waiting for that one alone. */
  private runHeld(now: number): void {
    const around = new Set([...this.waiters].flatMap(({ parents }) => parents));
    const isBusy = [...this.working].some((name) => !around.has(name));
    for (const waiter of this.waiters)
      if (!isBusy || now - waiter.heldAt! > MAX_PATIENCE) this.release(waiter, { kind: 'run' });
  }

  private refuse(waiter: Waiter): void {
    const [missing] = waiter.parents.map((parent) => this.unasked.get(parent)).find((calls) => calls?.size)!;
    this.release(waiter, { kind: 'diverged', missing: missing!.name });
  }

  private release(waiter: Waiter, clearance: Clearance): void {
    this.waiters.delete(waiter);
    waiter.resolve(clearance);
    if (this.waiters.size > 0) return;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.guesses = 0;
  }
}
