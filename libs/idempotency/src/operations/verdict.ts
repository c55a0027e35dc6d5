import type { Attempt } from './attempt.js';
import type { OperationRecord } from '../records/record-codec.js';

export type Verdict = 'claim' | 'takeOver' | 'wait' | 'replay' | 'mismatch' | 'unknown' | 'unavailable';

/** What an attempt does about the record that it finds. Every transport and every store obeys this one table. */
export function verdictOn(record: OperationRecord | undefined, attempt: Attempt): Verdict {
  if (!record) return 'claim';
  if (record.state === 'unreadable') return 'unavailable';
  if (record.fingerprint !== attempt.fingerprint) return 'mismatch';
  switch (record.state) {
    case 'running':
      return 'wait';
    case 'completed':
      return record.answer ? 'replay' : 'unavailable';
    case 'failed':
      return 'takeOver';
    case 'interrupted':
      return attempt.settings.resumable ? 'takeOver' : 'unknown';
  }
}
