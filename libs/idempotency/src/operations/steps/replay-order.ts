import type { StepCall } from '../../records/progress.js';
import { firstAbove } from './first-above.js';

/** Hands recorded outcomes back in the order in which they came about, so that a `Promise.race` keeps its winner. */
export class ReplayOrder {
  /** The `last` of each call that waits, sorted, and beside it what lets that call go on. */
  private readonly places: number[] = [];
  private readonly turns: (() => void)[] = [];
  private isDraining = false;

  turnOf({ last }: StepCall): Promise<void> {
    return new Promise((resolve) => {
      const index = firstAbove(last, this.places);
      this.places.splice(index, 0, last);
      this.turns.splice(index, 0, resolve);
      if (!this.isDraining) void this.drain();
    });
  }

  private async drain(): Promise<void> {
    this.isDraining = true;
    while (this.turns.length > 0) {
      // By the next tick, the branch that had the last turn has asked for its next step.
      await new Promise((resolve) => process.nextTick(resolve));
      this.places.shift();
      this.turns.shift()!();
    }
    this.isDraining = false;
  }
}
