import { performance } from 'node:perf_hooks';
import { messageOf, StoreUnavailableError } from '../errors.js';
import { logger } from '../logger.js';
import { ChurningMap } from './churning-map.js';

const TICKS_PER_TIMEOUT = 20;
const LOG_INTERVAL = 1000;

interface Pending {
  readonly dueTick: number;
  readonly call: Promise<unknown>;
  onFailure?(call: Promise<unknown>): void;
  reject(error: unknown): void;
}

/**
 * Bounds every call to the store with one timer. It counts ticks, not time, so that a process which was frozen
 * reads the replies that are waiting for it before it calls any of them late.
 */
export class Deadlines {
  private readonly pending = new ChurningMap<Pending, Pending>();
  private readonly failedCalls = new WeakMap<object, Promise<unknown>>();
  private tick = 0;
  private timer?: NodeJS.Timeout;
  private loggedAt = -Infinity;

  constructor(private readonly timeout: number) {}

  /** Any failure becomes a `StoreUnavailableError`, after a call to `onFailure`. */
  watch<Result>(call: Promise<Result>, onFailure?: (call: Promise<Result>) => void): Promise<Result> {
    return new Promise((resolve, reject) => {
      const pending: Pending = {
        dueTick: this.tick + Math.min(TICKS_PER_TIMEOUT, this.timeout) + 1,
        call,
        reject,
        onFailure,
      };
      this.pending.set(pending, pending);
      this.timer ??= setInterval(() => this.advance(), Math.ceil(this.timeout / TICKS_PER_TIMEOUT)).unref();
      call.then(
        (result) => {
          this.pending.delete(pending);
          resolve(result);
        },
        (error: unknown) => this.fail(pending, error),
      );
    });
  }

  /** Resolves when the call behind one of `watch`'s errors has left the client's queue. */
  async settled(error: unknown): Promise<void> {
    await this.failedCalls.get(error as object)?.catch(() => {});
  }

  private advance(): void {
    this.tick++;
    for (const pending of this.pending.values()) {
      if (pending.dueTick <= this.tick) this.fail(pending, new Error(`no reply in ${this.timeout} ms`));
    }
    if (this.pending.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private fail(pending: Pending, cause: unknown): void {
    if (!this.pending.delete(pending)) return;
    if (performance.now() - this.loggedAt > LOG_INTERVAL) {
      this.loggedAt = performance.now();
      logger.error(`The store failed: ${messageOf(cause)}`);
    }
    pending.onFailure?.(pending.call);
    const error = new StoreUnavailableError({ cause });
    this.failedCalls.set(error, pending.call);
    pending.reject(error);
  }
}
