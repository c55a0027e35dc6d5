import { messageOf, StepResultError } from '../../errors.js';
import type { Ended } from '../../records/progress.js';
import { restoreResult, sizeOf, type StoredResult, storeResult } from '../../records/result.js';
import { restoreError } from '../../records/stored-error.js';
import type { History } from './history.js';

const MAX_BYTES = 16 * 2 ** 20;

/** What is kept of work that has succeeded. It never throws, since the work must not run again. */
export function endedWith<Value>(
  value: Value,
  { bytes }: History,
  store: (value: Value) => StoredResult = storeResult,
): Ended {
  try {
    const result = store(value);
    if (bytes + sizeOf(result) <= MAX_BYTES) return { result };
    return { unstorable: 'the steps of one operation hold at most 16 MiB' };
  } catch (error) {
    return { unstorable: messageOf(error) };
  }
}

/** Gives back the result, or throws what stands in its place. */
export function resultOf(name: string, { result, unstorable, error }: Ended): unknown {
  if (error) throw restoreError(error);
  if (!result) throw new StepResultError(name, unstorable!);
  try {
    return restoreResult(result);
  } catch (cause) {
    throw new StepResultError(name, messageOf(cause));
  }
}
