import { messageOf } from '../errors.js';
import type { EncryptionOptions } from '../idempotency.options.js';
import type { LockRecord } from '../locks/lock.service.js';
import { decodeAnswer, encodeAnswer } from './answer.js';
import { EntryCodec, type RecordAddress } from './entry-codec.js';
import { DIGEST_LENGTH } from './identity.js';
import { type Entries, latestCalls, type Profile, type Progress, type StepCall } from './progress.js';
import { type Completion, type Mark, MARKS, type OperationRecord, type RecordHead } from './record.js';
import { quote } from './short-json.js';
import type { StoredError } from './stored-error.js';

/** Format 2 only adds entries and keeps this digit, so that 0.1.0 still waits for a running record and replays. */
const HEAD_DIGIT = '1';
const HEAD = /^1[\w-]{22}(?:\nc([\w-]*))?(?=\n|$)/;
/** The entry that completes a record. It is the last one, since an answer may hold line breaks. */
const COMPLETING_ENTRY = /\n[rRxeE]/;

const LETTERS: Record<keyof Entries, string> = { profile: 'o', step: 'p', method: 'm', methodEnd: 'n', undoing: 'g' };
const KIND_BY_LETTER = new Map(Object.entries(LETTERS).map(([kind, letter]) => [letter, kind]));
const MARK_BY_ENTRY = new Map(Object.entries(MARKS).map(([mark, entry]) => [entry.slice(1), mark as Mark]));

type Decoding = { -readonly [Field in keyof OperationRecord]: OperationRecord[Field] };

/** Writes and reads a record's data, as docs/stored-format.md describes it. */
export class RecordCodec {
  private readonly entries: EntryCodec;

  constructor(encryption: EncryptionOptions | undefined) {
    this.entries = new EntryCodec(encryption);
  }

  entry<Kind extends keyof Entries>(address: RecordAddress, kind: Kind, value: Entries[Kind]): string {
    return this.entries.encode(address, LETTERS[kind], JSON.stringify(value));
  }

  /** The data with which an attempt starts. A successor writes the record anew, so retries do not make it grow. */
  unfinished(head: RecordHead, { profile, steps, method, methodEnd, undoing }: Progress): string {
    let data = HEAD_DIGIT + head.fingerprint + (head.traits === undefined ? '' : `\nc${head.traits}`);
    if (profile) data += this.entries.encode(head, LETTERS.profile, profileJson(profile));
    for (const step of steps) data += this.entry(head, 'step', step);
    if (method) data += this.entry(head, 'method', method);
    if (methodEnd) data += this.entry(head, 'methodEnd', methodEnd);
    if (undoing) data += this.entry(head, 'undoing', undoing);
    return data;
  }

  /** `steps` are those that a failure keeps for an operator. */
  completed(head: RecordHead, { answer, error }: Completion, steps: readonly StepCall[] = []): string {
    if (answer && steps.length === 0) {
      return HEAD_DIGIT + head.fingerprint + this.entries.encode(head, 'r', encodeAnswer(answer, head.traits));
    }
    const data = this.unfinished(head, { steps });
    if (answer) return data + this.entries.encode(head, 'r', encodeAnswer(answer));
    return data + (error ? this.entries.encode(head, 'e', JSON.stringify(error)) : '\nx');
  }

  /** `isRunning` says that the owner is at work. Then only the head is read, as the store may have sent no more. */
  decode(key: string, stored: LockRecord, isRunning: boolean): OperationRecord {
    const { data } = stored;
    const head = HEAD.exec(data);
    const record: Decoding = {
      key,
      fingerprint: data.slice(1, 1 + DIGEST_LENGTH),
      traits: head?.[1],
      stored,
      state: 'running',
      answer: undefined,
    };
    try {
      if (!head) throw new Error('its format is not one that this release knows');
      if (isRunning) return record;
      const end = data.search(COMPLETING_ENTRY);
      if (end < 0) return Object.assign(record, stateOf(this.progressOf(record, data)));
      if (end > head[0].length) record.progress = this.progressOf(record, data.slice(0, end)).progress;
      this.complete(record, data.slice(end + 1));
      return record;
    } catch (error) {
      // A JSON parser's message quotes its input.
      const fault = error instanceof SyntaxError ? 'it is damaged' : messageOf(error);
      return { ...record, state: 'unreadable', progress: undefined, fault };
    }
  }

  private complete(record: Decoding, entry: string): void {
    const letter = entry.charAt(0).toLowerCase();
    record.state = 'completed';
    if (letter === 'e') record.error = JSON.parse(this.entries.decode(record, entry)) as StoredError;
    if (letter !== 'r') return;
    const { answer, traits } = decodeAnswer(this.entries.decode(record, entry));
    record.answer = answer;
    record.traits ??= traits;
  }

  private progressOf(address: RecordAddress, data: string): { progress: Progress; marks: Mark[] } {
    const [single, steps, marks]: [Record<string, unknown>, StepCall[], Mark[]] = [{}, [], []];
    for (const entry of data.split('\n').slice(1)) {
      const letter = entry.charAt(0).toLowerCase();
      const [mark, kind] = [MARK_BY_ENTRY.get(entry), KIND_BY_LETTER.get(letter)];
      const value = (): unknown => JSON.parse(this.entries.decode(address, entry));
      if (mark) marks.push(mark);
      else if (kind === 'step') steps.push(value() as StepCall);
      else if (kind) single[kind] = value();
      else if (letter === 's') steps.push(fromFormat1(value() as Format1Step, steps.length + 1));
      else if (letter !== 'c' && letter !== '~') throw new Error('it has an entry that this release does not know');
    }
    return { progress: { ...single, steps: latestCalls(steps) }, marks };
  }
}

/** Every claim writes one, and most have only these four fields. */
function profileJson(profile: Profile): string {
  const { route, key, scope, startedAt, description, isAtomic } = profile;
  if (scope === undefined || description !== undefined || isAtomic) return JSON.stringify(profile);
  return `{"route":${quote(route)},"key":${quote(key)},"scope":${quote(scope)},"startedAt":${startedAt}}`;
}

/** An owner that left no word of how it ended has crashed. */
function stateOf(read: { progress: Progress; marks: Mark[] }): Pick<OperationRecord, 'state' | 'progress' | 'marks'> {
  const { progress, marks } = read;
  const state = (['interrupted', 'finished', 'failed'] as const).find((mark) => marks.includes(mark)) ?? 'interrupted';
  return { state, marks, progress };
}

interface Format1Step {
  name: string;
  json?: string;
  unstorable?: string;
}

/** Format 1 holds finished steps only. */
function fromFormat1({ name, json, unstorable }: Format1Step, place: number): StepCall {
  const result = json === undefined ? undefined : { json };
  return { name, repeat: 0, state: 'finished', first: place, last: place, result, unstorable, isFormat1: true };
}
