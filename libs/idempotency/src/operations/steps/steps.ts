import { isOutcomeUnknown } from '../../errors.js';
import { type StepCall, stepId } from '../../records/progress.js';
import { restoreError } from '../../records/stored-error.js';
import { EarlierPath } from './earlier-path.js';
import { resultOf } from './ended.js';
import { type StepContext, type StepRequest, StepRun } from './step-run.js';

/** Decides, for each call of a step in one run, whether it gets what is recorded or its work runs. */
export class Steps {
  readonly earlierPath: EarlierPath;
  /** A step threw `OutcomeUnknownError`, or a transaction outlived its lease. */
  isUnsure = false;
  /** How often each step has been called, and whether it may be called again, which only a failure allows. */
  private readonly uses = new Map<string, { count: number; isFree: boolean }>();
  private readonly running = new Set<Promise<unknown>>();
  private readonly errors = new WeakSet<object>();

  constructor(
    private readonly context: StepContext,
    earlier: readonly StepCall[],
  ) {
    this.earlierPath = new EarlierPath(earlier, context.settings.branchWait);
  }

  get isBusy(): boolean {
    return this.running.size > 0;
  }

  async settled(): Promise<void> {
    while (this.isBusy) await Promise.allSettled(this.running);
  }

  /** Whether the error came out of a step. */
  threw(error: unknown): boolean {
    return this.errors.has(error as object);
  }

  async perform(request: StepRequest): Promise<unknown> {
    const { name, kind } = request;
    const step = { name, isUndo: kind === 'undo' || undefined };
    const use = this.uses.get(stepId(step)) ?? { count: 0, isFree: true };
    if (!use.isFree) throw new Error(`The step name ${JSON.stringify(name)} is used twice in one run.`);
    const repeat = use.count;
    this.uses.set(stepId(step), Object.assign(use, { count: repeat + 1, isFree: false }));

    const calls = this.context.history.callsOf(step);
    const earlier = calls[repeat];
    if (earlier && !step.isUndo) this.earlierPath.ask(earlier);
    if (earlier?.state === 'finished') return resultOf(name, earlier);

    const pending = this.runOrRepeat(request, repeat, calls);
    this.running.add(pending);
    let finished: StepCall;
    try {
      finished = await pending;
    } catch (error) {
      use.isFree = true;
      if (Object(error) === error && kind !== 'atomic') this.errors.add(error as object);
      this.isUnsure ||= isOutcomeUnknown(error);
      throw error;
    } finally {
      this.running.delete(pending);
    }
    return resultOf(name, finished);
  }

  private async runOrRepeat(request: StepRequest, repeat: number, calls: readonly StepCall[]): Promise<StepCall> {
    const { gate, settings } = this.context;
    const isUndo = request.kind === 'undo';
    const earlier = calls[repeat];
    const failure = earlier?.state === 'failed' ? earlier : undefined;
    const name = JSON.stringify(request.name);

    // Only the last failure of a name can run again, and none once the operation is being undone.
    if (failure && (repeat < calls.length - 1 || (gate.finalFailure && !isUndo))) throw restoreError(failure.error!);
    gate.assertOpen(isUndo);

    const waiting = isUndo ? undefined : this.earlierPath.clear(request.scope.steps, failure);
    if (waiting) {
      const clearance = await waiting;
      if (clearance.kind === 'repeatFailure') throw restoreError(failure!.error!);
      gate.assertOpen();
      if (clearance.kind === 'diverged') {
        throw gate.refuseAsUnknown(
          `step ${name} would start, but step ${JSON.stringify(clearance.missing)} of an earlier attempt was not asked for`,
        );
      }
    }

    // Processors forget a key after a day, and would then take the repeat for a new request.
    if (calls.some(({ risk }) => risk) && Date.now() - calls[0]!.startedAt! > settings.resumeWithin) {
      throw gate.refuseAsUnknown(
        `step ${name} may have had its effect, and first began longer ago than "resumeWithin"`,
      );
    }

    const run = new StepRun(this.context, request, repeat, earlier);
    try {
      return await run.run();
    } finally {
      this.isUnsure ||= run.isCutOff;
    }
  }
}
