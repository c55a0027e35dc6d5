import { type StepCall, stepId, unfinishedCalls } from '../../records/progress.js';
import { sizeOf } from '../../records/result.js';

/** Every call of a step in this operation, by this attempt or an earlier one. */
export class History {
  /** The size of the results that are kept. */
  bytes = 0;
  /** Each step's calls, by their `repeat`. */
  private readonly callsByStep = new Map<string, StepCall[]>();
  private events = 0;

  constructor(earlier: readonly StepCall[]) {
    for (const call of earlier) this.set(call);
  }

  /** The next place in the order of events. */
  tick(): number {
    return ++this.events;
  }

  callsOf(step: Pick<StepCall, 'name' | 'isUndo'>): readonly StepCall[] {
    return this.callsByStep.get(stepId(step)) ?? [];
  }

  set(call: StepCall): void {
    const id = stepId(call);
    const calls = this.callsByStep.get(id) ?? [];
    this.callsByStep.set(id, calls);
    if (call.state === 'withdrawn') calls.length = call.repeat;
    else calls[call.repeat] = call;
    this.events = Math.max(this.events, call.last);
    if (call.result) this.bytes += sizeOf(call.result);
  }

  all(): StepCall[] {
    return [...this.callsByStep.values()].flat();
  }

  /** In the order in which they finished, undos included. */
  finishedSteps(): StepCall[] {
    return this.all()
      .filter(({ state }) => state === 'finished')
      .sort((a, b) => a.last - b.last);
  }

  /** A step, not an undo, that may have had its effect and has no result. */
  stepInDoubt(): StepCall | undefined {
    return unfinishedCalls(this.all()).find(({ risk, isUndo }) => risk === 'doubt' && !isUndo);
  }

  /** False where every step failed, left nothing behind, and led to no other. A retry may then start afresh. */
  isWorthKeeping(): boolean {
    const calls = this.all();
    const firstEnd = calls.reduce((earliest, { last }) => Math.min(earliest, last), Infinity);
    return calls.some(({ state, risk, first }) => state !== 'failed' || risk !== undefined || first > firstEnd);
  }
}
