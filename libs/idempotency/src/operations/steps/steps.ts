import { isOutcomeUnknown } from '../../errors.js';
import type { StepCall } from '../../records/progress.js';
import { restoreError } from '../../records/stored-error.js';
import { EarlierPath } from './earlier-path.js';
import { resultOf } from './ended.js';
import { ReplayOrder } from './replay-order.js';
import { scopeNameOf, type StepContext, type StepRequest, StepRun } from './step-run.js';
import { StepUses } from './step-uses.js';

/** Decides, for each call of a step in one run, whether it gets what is recorded or its work runs. */
export class Steps {
  readonly earlierPath: EarlierPath;
  /** A step threw `OutcomeUnknownError`, or a transaction outlived its lease. */
  isUnsure = false;
  private readonly uses: StepUses;
  private readonly replays = new ReplayOrder();
  /** The steps whose work runs. `running` also has those that wait for their turn. */
  private readonly working = new Set<string>();
  private readonly running = new Set<Promise<unknown>>();
  private readonly errors = new WeakSet<object>();
  /** The `last` of the failure that the handler is getting in this turn, if no other step ran beside it. */
  private loneFailure?: number;

  constructor(
    private readonly context: StepContext,
    earlier: readonly StepCall[],
  ) {
    this.earlierPath = new EarlierPath(earlier, context.settings.branchWait, this.working);
    this.uses = new StepUses(context.history, this.earlierPath);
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
    const { name, kind, scope } = request;
    const step = { name, isUndo: kind === 'undo' || undefined };
    const use = this.uses.next(step, scope.steps);
    const calls = this.context.history.callsOf(step);
    if (use.state === 'finished') {
      await this.replays.turnOf(calls[use.repeat]!);
      return resultOf(name, calls[use.repeat]!);
    }

    const pending = this.runOrRepeat(request, use.repeat, calls);
    this.running.add(pending);
    let finished: StepCall;
    try {
      finished = await pending;
      use.state = 'finished';
    } catch (error) {
      use.state = 'failed';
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
    const { kind, scope } = request;
    const isUndoing = kind === 'undo' || scope.isInUndo === true;
    const follows = this.loneFailure;
    const earlier = calls[repeat];
    const failure = earlier?.state === 'failed' ? earlier : undefined;
    const name = JSON.stringify(request.name);

    // Only the last failure of a name can run again, unless it led to other steps or the operation is being undone.
    if (
      failure &&
      (repeat < calls.length - 1 || this.earlierPath.ledOn(failure) || (gate.finalFailure && !isUndoing))
    ) {
      await this.replays.turnOf(failure);
      throw restoreError(failure.error!);
    }
    gate.assertOpen(isUndoing);

    const waiting = this.earlierPath.clear(isUndoing ? scope.steps : [undefined, ...scope.steps], failure);
    if (waiting) {
      const clearance = await waiting;
      if (clearance.kind === 'repeatFailure') throw restoreError(failure!.error!);
      gate.assertOpen(isUndoing);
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

    const run = new StepRun(this.context, request, earlier, { repeat, follows });
    this.working.add(scopeNameOf(request));
    try {
      return await run.run();
    } catch (error) {
      if (run.failedAt !== undefined && this.running.size === scope.steps.length + 1)
        this.noteLoneFailure(run.failedAt);
      throw error;
    } finally {
      this.working.delete(scopeNameOf(request));
      this.isUnsure ||= run.isCutOff;
    }
  }

  /** The next tick comes once the handler's promises have done all that they can do with the failure. */
  private noteLoneFailure(failedAt: number): void {
    this.loneFailure = failedAt;
    process.nextTick(() => (this.loneFailure = undefined));
  }
}
