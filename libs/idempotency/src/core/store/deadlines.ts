import { performance } from 'node:perf_hooks';
import { messageOf, StoreUnavailableError } from '../errors.js';
import { logger } from '../logger.js';

const TICKS_PER_TIMEOUT = 20;
/** An outage fails every call, so it is logged at most once in this time. */
const LOG_INTERVAL = 1000;

/** Is told of a call that has failed, and may have landed all the same. `isPending` says that it is only late. */
export type OnFailure<Result> = (call: Promise<Result>, isPending: boolean) => void;

/** What became of a call that had failed for its caller. */
export type LateEnd = { kind: 'answered'; reply: unknown } | { kind: 'rejected' };

interface WatchedCall {
  readonly call: Promise<unknown>;
  onFailure?(call: Promise<unknown>, isPending: boolean): void;
  reject(error: unknown): void;
}

/** The calls that began between two ticks. One that has ended leaves a gap, which is cheaper than a set's upkeep. */
interface Cohort {
  readonly dueTick: number;
  readonly calls: (WatchedCall | undefined)[];
}

/**
 * Gives every call to the store a deadline. All calls share one timer, which is cheaper than one for each. The timer's
 * ticks are counted, and not the time, so that a process which was frozen reads the replies that are waiting for it
 * before it calls any of them late.
 */
export class Deadlines {
  /** The oldest comes first. */
  private cohorts: Cohort[] = [];
  /** The call behind each error that `watch()` has rejected with. */
  private readonly failedCalls = new WeakMap<object, Promise<unknown>>();
  private tick = 0;
  private timer?: NodeJS.Timeout;
  private loggedAt = -Infinity;
  private isLogging = true;

  constructor(private readonly timeout: number) {}

  /** Any failure becomes a `StoreUnavailableError`, after a call to `onFailure`. */
  watch<Result>(call: Promise<Result>, onFailure?: OnFailure<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const { calls } = this.currentCohort();
      const place = calls.push({ call, reject, onFailure }) - 1;
      call.then(
        (result) => {
          calls[place] = undefined;
          resolve(result);
        },
        (error: unknown) => this.fail(calls, place, error, false),
      );
    });
  }

  /** Resolves when the call behind one of `watch`'s errors has left the client's queue. */
  async settled(error: unknown): Promise<LateEnd> {
    const call = this.failedCalls.get(error as object);
    if (!call) return { kind: 'rejected' };
    return call.then(
      (reply) => ({ kind: 'answered', reply }),
      () => ({ kind: 'rejected' }),
    );
  }

  /** Once the app has closed, it closes the store's client too. A call that fails then says nothing of the store. */
  stopLogging(): void {
    this.isLogging = false;
  }

  private currentCohort(): Cohort {
    // No tick is shorter than 1 ms. The first one may come at once, and so does not count.
    const dueTick = this.tick + Math.min(TICKS_PER_TIMEOUT, this.timeout) + 1;
    if (this.cohorts.at(-1)?.dueTick !== dueTick) this.cohorts.push({ dueTick, calls: [] });
    this.timer ??= setInterval(() => this.advance(), Math.ceil(this.timeout / TICKS_PER_TIMEOUT)).unref();
    return this.cohorts.at(-1)!;
  }

  private advance(): void {
    this.tick++;
    const [oldest] = this.cohorts;
    if (oldest && oldest.dueTick <= this.tick) {
      const cause = new Error(`no reply in ${this.timeout} ms`);
      for (const place of oldest.calls.keys()) this.fail(oldest.calls, place, cause, true);
    }
    this.cohorts = this.cohorts.filter(({ calls }) => calls.some((call) => call !== undefined));
    if (this.cohorts.length > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private fail(calls: Cohort['calls'], place: number, cause: unknown, isPending: boolean): void {
    const pending = calls[place];
    // A call that has missed its deadline may reject later, and has been reported by then.
    if (!pending) return;
    calls[place] = undefined;
    if (this.isLogging && performance.now() - this.loggedAt > LOG_INTERVAL) {
      this.loggedAt = performance.now();
      logger.error(`The store failed: ${messageOf(cause)}`);
    }
    pending.onFailure?.(pending.call, isPending);
    const error = new StoreUnavailableError({ cause });
    this.failedCalls.set(error, pending.call);
    pending.reject(error);
  }
}
