import { type StepCall, stepId } from '../../records/progress.js';
import type { EarlierPath } from './earlier-path.js';
import type { History } from './history.js';

/** This run's latest call of a step. */
export interface Use {
  /** Which of the step's calls it is. */
  readonly repeat: number;
  /** Where the step around it began, in the order of events. */
  readonly parentBegan: number;
  state: 'running' | 'finished' | 'failed';
}

/** Matches each call of a step in one run with its place among that step's recorded calls. */
export class StepUses {
  private readonly uses = new Map<string, Use>();

  constructor(
    private readonly history: History,
    private readonly earlierPath: EarlierPath,
  ) {}

  /** A name may be called again after a failure, or when a step around it has failed and is called again. */
  next(step: Pick<StepCall, 'name' | 'isUndo'>, ancestors: readonly string[]): Use {
    const last = this.uses.get(stepId(step));
    const calls = this.history.callsOf(step);
    const parent = ancestors.at(-1);
    const parentBegan = this.beginningOf(parent);
    let repeat = last ? last.repeat + 1 : 0;
    if (last && last.state !== 'failed') {
      const isParentRepeated = calls[last.repeat]?.parent === parent && parentBegan > last.parentBegan;
      if (last.state === 'running' || !isParentRepeated)
        throw new Error(`The step name ${JSON.stringify(step.name)} is used twice in one run.`);
      repeat = last.repeat;
    }
    // These belong to earlier calls of the step around it, whose failures were repeated without running their work.
    while (calls[repeat]?.state === 'failed' && calls[repeat]!.parent === parent && calls[repeat]!.first < parentBegan)
      this.earlierPath.ask(calls[repeat++]!);
    if (calls[repeat]) this.earlierPath.ask(calls[repeat]!, calls[repeat + 1]);

    const use: Use = { repeat, parentBegan, state: calls[repeat]?.state === 'finished' ? 'finished' : 'running' };
    this.uses.set(stepId(step), use);
    return use;
  }

  private beginningOf(name: string | undefined): number {
    if (name === undefined) return 0;
    const use = this.uses.get(stepId({ name }));
    return (use && this.history.callsOf({ name })[use.repeat]?.first) ?? 0;
  }
}
