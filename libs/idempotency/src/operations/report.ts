import { downstreamKey } from '../records/identity.js';
import { fromJson } from '../records/json.js';
import { afterCutOff, type Progress, type StepCall, unfinishedCalls } from '../records/progress.js';
import type { OperationRecord, RecordState } from '../records/record.js';

/** One call of a step or of its undo. */
export interface TimelineEntry {
  name: string;
  isUndo: boolean;
  /** The downstream key, by which the other service finds the call. */
  key: string;
  state: 'running' | 'finished' | 'failed' | 'in doubt';
  startedAt?: Date;
  result?: unknown;
  error?: { name: string; message: string };
}

/** What an operator sees of a record. A completed one shows its `status`, and its steps if it ended in a failure. */
export interface RecordReport {
  id: string;
  state: RecordState;
  /** The stored status of a completed record, unless its response could not be kept. */
  status?: number;
  route?: string;
  key?: string;
  /** The default scope only, since one that the app gives may be a secret. */
  scope?: string;
  startedAt?: Date;
  description?: unknown;
  /** The name of its durable method. */
  durable?: string;
  /** It has been reported as abandoned. */
  isAbandoned?: boolean;
  /** It has failed for good, and its steps are being undone. */
  isUndoing?: boolean;
  /** The finished steps. */
  steps?: { name: string; result: unknown }[];
  /** The steps that are running or in doubt. */
  pending?: { name: string; key: string; startedAt: Date }[];
  timeline?: TimelineEntry[];
}

export function reportOn(id: string, record: OperationRecord): RecordReport {
  const { state, answer, progress, marks } = record;
  const report: RecordReport = { id, state, status: answer?.status };
  if (progress) Object.assign(report, profileOf(progress), stepsOf(record, progress));
  if (marks?.includes('abandoned')) report.isAbandoned = true;
  return withoutUndefined(report);
}

function profileOf({ profile, method, undoing }: Progress): Partial<RecordReport> {
  const { route, key, scope, description } = profile ?? {};
  const startedAt = profile && new Date(profile.startedAt);
  return { route, key, scope, startedAt, description, durable: method?.name, isUndoing: undoing && true };
}

function stepsOf(record: OperationRecord, progress: Progress): Partial<RecordReport> {
  const isRunning = record.state === 'running';
  const calls = isRunning ? progress.steps : progress.steps.map(afterCutOff);
  const entryFor = (call: StepCall): TimelineEntry =>
    withoutUndefined({
      name: call.name,
      isUndo: call.isUndo === true,
      key: downstreamKey(record, call),
      state: stateOf(call, isRunning),
      startedAt: call.startedAt === undefined ? undefined : new Date(call.startedAt),
      result: call.result && fromJson(call.result.json),
      error: call.error && { name: call.error.name, message: call.error.message },
    });
  const label = ({ name, isUndo }: TimelineEntry): string => (isUndo ? `undo ${name}` : name);
  const timeline = calls.map(entryFor);
  const open = unfinishedCalls(calls)
    .filter((call) => stateOf(call, isRunning) !== 'failed')
    .map(entryFor);
  return {
    steps: timeline
      .filter(({ state }) => state === 'finished')
      .map((entry) => ({ name: label(entry), result: entry.result })),
    // A step that was called several times is pending once.
    pending: [...new Map(open.toReversed().map((entry) => [entry.key, entry])).values()]
      .reverse()
      .map((entry) => ({ name: label(entry), key: entry.key, startedAt: entry.startedAt! })),
    timeline,
  };
}

function stateOf({ state, risk }: StepCall, isRunning: boolean): TimelineEntry['state'] {
  if (state === 'finished' || (state === 'running' && isRunning)) return state;
  return risk === 'doubt' ? 'in doubt' : 'failed';
}

function withoutUndefined<Fields extends object>(fields: Fields): Fields {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Fields;
}
