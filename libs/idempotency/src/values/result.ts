// Stores the results of steps, of `run()` and of durable methods, and gives them back. Most results are stored as JSON
// alone. One that JSON does not describe in full also gets a snapshot, and the names of its classes.
import { type Answer, jsonAnswer } from '../core/record/answer.js';
import type { StoredResult } from '../core/record/stored-values.js';
import { fromJson } from './json.js';
import type { ListedClasses } from './listed-classes.js';
import { jsonOfPlainData, type JsonTolerance } from './plain-data.js';
import { type ClassName, findClass } from './results/classes-with-rules.js';
import { type Format2Note, fromNotes } from './results/format-2-notes.js';
import { type ResultKind, ResultReader } from './results/result-reader.js';
import { type ResultAnnotation, reviveResult } from './results/revive-result.js';
import { fromSnapshot, type Revive } from './snapshot/from-snapshot.js';
import { WRAPS_VALUE } from './snapshot/snapshot-reader.js';
import { startSnapshot } from './snapshot/to-snapshot.js';

/** Beside a snapshot, JSON is only shown to an operator, and must not use up an operation's room. */
const MAX_SHOWN_CHARACTERS = 2 ** 16;

/** A step's result has its dates as text and lacks its undefined fields, on the first run as on a replay. */
const AS_STEP_RESULT: JsonTolerance = {
  allows: (part) => part === undefined || (part instanceof Date && part.toJSON === Date.prototype.toJSON),
};

/** A step's result, which comes back as JSON with its big integers. Throws where it could not be given back. */
export function storeResult(value: unknown): StoredResult {
  return withShortJson(store(value, 'json', []));
}

/** A durable method's arguments. Throws for an instance that would come back as something else. */
export function storeArguments(args: readonly unknown[], classes: ListedClasses = []): StoredResult {
  return withShortJson(store(args, 'arguments', classes));
}

/** A durable method's result. An instance that cannot be restored comes back as data, since the method has run. */
export function storeMethodResult(value: unknown, classes: ListedClasses = []): StoredResult {
  return withShortJson(store(value, 'methodResult', classes));
}

/** The answer of `run()`. Its JSON is the body, and a snapshot goes in the headers. Throws as `storeResult` does. */
export function answerOfResult(value: unknown): Answer {
  const { json, snapshot, classes = '' } = store(value, 'json', []);
  const headers = snapshot === undefined ? undefined : { classes, snapshot };
  return { ...jsonAnswer(json), headers };
}

export function resultOfAnswer({ body, headers }: Answer): unknown {
  return restoreResult({ ...headers, json: body.toString() });
}

/** Throws where this process cannot give a part of the value its serializer rules back. */
export function restoreResult(stored: StoredResult): unknown {
  return restoreDeclared(stored, []);
}

/** A durable method's arguments or result. Also throws where one of its classes is no longer `listed`. */
export function restoreDeclared({ json, snapshot, classes }: StoredResult, listed: ListedClasses = []): unknown {
  if (classes === undefined) return fromJson(json);
  if (snapshot !== undefined) return fromSnapshot(snapshot, reviverFor(JSON.parse(classes) as ClassName[], listed));

  // Format 2 had no snapshot, and kept its notes in `classes`.
  const notes = JSON.parse(classes) as { classes: ClassName[]; root: Format2Note };
  return fromNotes(fromJson(json), notes.root, reviverFor(notes.classes, listed));
}

/** The bytes that a result takes up in its record. */
export function sizeOf({ json, snapshot = '', classes = '' }: StoredResult): number {
  return Buffer.byteLength(json) + Buffer.byteLength(snapshot) + Buffer.byteLength(classes);
}

function store(value: unknown, kind: ResultKind, listed: ListedClasses): StoredResult {
  const plainJson = jsonOfPlainData(value, kind === 'json' ? AS_STEP_RESULT : {});
  if (plainJson !== undefined) return { json: plainJson };

  const reader = new ResultReader(kind, listed);
  const json = reader.toJson(value);
  // A value with no instance in it is spared the second walk.
  if (!reader.mayNeedSnapshot) return { json };

  const { table } = startSnapshot(value, reader);
  if (!reader.needsSnapshot) return { json };
  return { json, snapshot: JSON.stringify(table), classes: JSON.stringify(reader.classes) };
}

function withShortJson(stored: StoredResult): StoredResult {
  if (stored.snapshot === undefined || stored.json.length <= MAX_SHOWN_CHARACTERS) return stored;
  return { ...stored, json: JSON.stringify(`${stored.json.slice(0, MAX_SHOWN_CHARACTERS)}…`) };
}

function reviverFor(names: ClassName[], listed: ListedClasses): Revive {
  const classes = names.map(findClass);
  return (object, annotation) => {
    if (annotation === WRAPS_VALUE) return object.value;
    return reviveResult(object, (annotation ?? {}) as ResultAnnotation, classes, listed);
  };
}
