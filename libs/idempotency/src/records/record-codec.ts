import { messageOf } from '../errors.js';
import type { EncryptionOptions } from '../idempotency.options.js';
import type { LockRecord } from '../locks/lock.service.js';
import { type Answer, decodeAnswer, encodeAnswer } from './answer.js';
import { decrypt, encrypt } from './cipher.js';
import { DIGEST_LENGTH } from './identity.js';

const VERSION = '1';
const HEAD_LENGTH = VERSION.length + DIGEST_LENGTH;
const HEAD = /^1[\w-]{22}(?:\n|$)/;

/** The entry that an owner appends when it gives up a record that has to stay. */
export const ENDINGS = { failed: '\nf', interrupted: '\nu' } as const;
export type Ending = keyof typeof ENDINGS;

export type RecordState = 'running' | 'completed' | Ending | 'unreadable';

/** A finished step: the JSON of its result, or why JSON could not hold it. */
export type StepOutcome = { name: string; json: string } | { name: string; unstorable: string };

export interface OperationRecord {
  readonly state: RecordState;
  readonly fingerprint: string;
  readonly stored: LockRecord;
  /** Missing in a completed record whose response could not be kept. */
  readonly answer?: Answer;
  /** Left out while the record is running, since waiters read it often. */
  readonly steps?: StepOutcome[];
  /** Why it is unreadable. */
  readonly fault?: string;
}

/**
 * Format 1 of a record's data, as docs/stored-format.md describes it: the version and the fingerprint, then
 * entries, each a line break, a letter for its kind and its text. A capital letter marks encrypted text.
 */
export class RecordCodec {
  constructor(private readonly encryption: EncryptionOptions | undefined) {}

  started(fingerprint: string): string {
    return VERSION + fingerprint;
  }

  /** The data with which a successor goes on: the finished steps, without the ending. */
  resumed({ stored }: OperationRecord): string {
    return stored.data.replace(/\n[fu](?=\n|$)/g, '');
  }

  step(key: string, fingerprint: string, outcome: StepOutcome): string {
    return this.entry('s', key, fingerprint, JSON.stringify(outcome));
  }

  completed(key: string, fingerprint: string, answer: Answer | undefined): string {
    return VERSION + fingerprint + (answer ? this.entry('r', key, fingerprint, encodeAnswer(answer)) : '\nx');
  }

  /** `isAlive` says that the owner is known to be at work, whatever its lease says. */
  decode(key: string, stored: LockRecord, isAlive: boolean): OperationRecord {
    const { data } = stored;
    const fingerprint = data.slice(VERSION.length, HEAD_LENGTH);
    try {
      if (!HEAD.test(data)) throw new Error('its format is not one that this release knows');
      const kind = data[HEAD_LENGTH + 1];
      if (kind === 'x') return { state: 'completed', fingerprint, stored };
      if (kind === 'r' || kind === 'R') {
        const answer = decodeAnswer(this.textOf(data.slice(HEAD_LENGTH + 1), key, fingerprint));
        return { state: 'completed', fingerprint, stored, answer };
      }
      if (stored.locked || isAlive) return { state: 'running', fingerprint, stored };
      const hasFailed = data.includes(ENDINGS.failed) && !data.includes(ENDINGS.interrupted);
      return { state: hasFailed ? 'failed' : 'interrupted', fingerprint, stored, steps: this.stepsOf(key, data) };
    } catch (error) {
      // A JSON parser's message quotes its input.
      const fault = error instanceof SyntaxError ? 'it is damaged' : messageOf(error);
      return { state: 'unreadable', fingerprint, stored, fault };
    }
  }

  private stepsOf(key: string, data: string): StepOutcome[] {
    const [head = '', ...entries] = data.split('\n');
    return entries
      .filter((entry) => entry !== 'f' && entry !== 'u')
      .map((entry) => {
        if (entry[0] !== 's' && entry[0] !== 'S') throw new Error('it has an entry that this release does not know');
        return JSON.parse(this.textOf(entry, key, head.slice(VERSION.length))) as StepOutcome;
      });
  }

  private entry(kind: 'r' | 's', key: string, fingerprint: string, text: string): string {
    if (!this.encryption || this.encryption.decryptOnly) return `\n${kind}${text}`;
    const capital = kind.toUpperCase();
    return `\n${capital}${encrypt(this.encryption.keys[0]!, capital + fingerprint + key, text)}`;
  }

  private textOf(entry: string, key: string, fingerprint: string): string {
    const kind = entry[0];
    if (kind !== 'R' && kind !== 'S') return entry.slice(1);
    return decrypt(this.encryption?.keys ?? [], kind + fingerprint + key, entry.slice(1));
  }
}
