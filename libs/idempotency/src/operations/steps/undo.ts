import { setTimeout as sleep } from 'node:timers/promises';
import { InternalServerErrorException } from '@nestjs/common';
import { messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import type { Progress, StepCall } from '../../records/progress.js';
import { restoreError, storeError } from '../../records/stored-error.js';
import type { Scope } from '../scope.js';
import { resultOf } from './ended.js';
import type { StepContext } from './step-run.js';
import type { Steps } from './steps.js';

/** A resumed run gives its parallel branches this long to offer their undos again. */
const PATIENCE = 1000;
const POLL_INTERVAL = 10;

export type UndoWork = (result: never, key: string) => unknown;

/** Takes the finished steps back, in reverse order, after a final failure. */
export class Undo {
  /** `due`: the failure is recorded, and not every step is undone. `over`: no step is undone from here on. */
  phase: 'possible' | 'due' | 'over';
  private readonly offers = new Map<string, UndoWork>();

  constructor(
    private readonly context: StepContext,
    private readonly steps: Steps,
    { undoing, methodEnd }: Progress,
  ) {
    this.phase = methodEnd ? 'over' : undoing ? 'due' : 'possible';
    if (undoing) context.gate.finalFailure = { error: restoreError(undoing) };
  }

  get hasOffers(): boolean {
    return this.offers.size > 0;
  }

  get couldUndo(): boolean {
    return this.phase !== 'over' && this.undoableSteps().length > 0;
  }

  offer(name: string, work: UndoWork): void {
    this.offers.set(name, work);
  }

  /** Undoes what the error calls for, or what an earlier attempt left to undo. Resolves to the error to go on with. */
  async after(error: unknown, isFinal: boolean, scope: Scope): Promise<unknown> {
    const { gate } = this.context;
    if (this.phase === 'possible' && isFinal && !gate.refusal) await this.begin(error);
    if (this.phase !== 'due' || gate.refusal) return gate.refusal ?? error;
    for (const step of this.undoableSteps().reverse()) {
      try {
        await this.undo(step, scope);
      } catch (cause) {
        if (gate.refusal) return gate.refusal;
        logger.error(`Step ${JSON.stringify(step.name)} could not be undone: ${JSON.stringify(messageOf(cause))}`);
        return gate.refuse(
          new InternalServerErrorException('The operation has failed and is not undone yet. Retry with the same key.', {
            cause,
          }),
        );
      }
    }
    this.phase = 'over';
    return gate.finalFailure!.error;
  }

  private async begin(error: unknown): Promise<void> {
    const { gate, history, journal } = this.context;
    if (!this.hasOffers && !history.all().some(({ hasUndo }) => hasUndo)) return;
    gate.finalFailure = { error };
    await this.steps.settled();
    const inDoubt = history.stepInDoubt();
    if (inDoubt) gate.refuseAsUnknown(`it cannot be undone while step ${JSON.stringify(inDoubt.name)} is in doubt`);
    if (gate.refusal || !this.couldUndo) {
      gate.finalFailure = undefined;
      return;
    }
    // It reaches the store with the announcement of the first undo.
    journal.append('undoing', storeError(error));
    this.phase = 'due';
  }

  private async undo(step: StepCall, scope: Scope): Promise<void> {
    const { name } = step;
    for (let waited = 0; !this.offers.has(name) && waited < PATIENCE; waited += POLL_INTERVAL)
      await sleep(POLL_INTERVAL);
    const undo = this.offers.get(name);
    if (!undo) throw new Error('this run has not offered its undo');
    const result = resultOf(name, step) as never;
    // What an undo returns is of no use, so it must not fail for being no JSON.
    await this.steps.perform({
      name,
      kind: 'undo',
      scope,
      work: async (key: string) => {
        await undo(result, key);
      },
    });
  }

  private undoableSteps(): StepCall[] {
    const finished = this.context.history.finishedSteps();
    const undone = new Set(finished.filter(({ isUndo }) => isUndo).map(({ name }) => name));
    return finished.filter(({ name, hasUndo }) => !undone.has(name) && (hasUndo ?? this.offers.has(name)));
  }
}
