import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';

const MAX_WAITING_EVENTS = 10_000;
const MAX_WAITING_TIME = 300_000;
const FIRST_PAUSE = 100;
const LONGEST_PAUSE = 5000;
/** How long a shutdown waits for the last tries, and for `onRefused`. */
const CLOSING_TIME = 10_000;

/** One event's place among those that wait. */
export interface Wait {
  /** Resolves to nothing when it is time for the next try, or to why there is none. */
  next(): Promise<string | undefined>;
  /** The event has been handled or handed over. */
  end(): void;
}

/** Holds events that no broker would deliver again, until their next try. */
export class WaitingEvents {
  /** Each wait, with what cuts its pause short. */
  private readonly waits = new Map<Wait, () => void>();
  private isClosing = false;

  begin(): Wait {
    const startedAt = performance.now();
    let pause = FIRST_PAUSE;
    const wait: Wait = {
      next: async () => {
        if (!this.waits.has(wait) && this.waits.size >= MAX_WAITING_EVENTS) return 'too many events are waiting';
        if (this.isClosing) return 'the app is closing';
        if (performance.now() - startedAt >= MAX_WAITING_TIME) return 'it has waited for too long';
        await new Promise<void>((resolve) => {
          // The pauses differ, so that a store that comes back does not get all events at once.
          const timer = setTimeout(resolve, pause * (0.5 + Math.random() / 2));
          this.waits.set(wait, () => (clearTimeout(timer), resolve()));
        });
        pause = Math.min(pause * 2, LONGEST_PAUSE);
        return undefined;
      },
      end: () => void this.waits.delete(wait),
    };
    return wait;
  }

  /** Gives each waiting event a last try, and resolves when they have been handled or handed over. */
  async close(): Promise<void> {
    this.isClosing = true;
    for (const wake of this.waits.values()) wake();
    const deadline = performance.now() + CLOSING_TIME;
    while (this.waits.size > 0 && performance.now() < deadline) await sleep(10);
  }
}
