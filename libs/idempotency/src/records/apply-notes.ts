import { type Class, TO_PLAIN, type TransformCall, wrapTransforms } from '../patches/class-transformer.js';
import { fromJson } from './json.js';
import { type ClassName, findClass } from './result-classes.js';

/** Stored format: what a result's JSON leaves out. */
export interface Notes {
  readonly classes: ClassName[];
  readonly root: Note;
}

/** What JSON leaves out of one value. */
export interface Note {
  was?: 'date' | 'buffer' | 'undefined';
  /** An index into `classes`. */
  class?: number;
  getters?: [name: string, json: string][];
  /** The notes on its fields, items and getters. */
  fields?: [name: string, note: Note][];
  outputs?: Output[];
}

/** What a property's `@Transform()` made of the real instance, which held objects that cannot be given back. */
export interface Output {
  readonly name: string;
  readonly json: string;
  readonly note?: Note;
  /** The property itself held no such object, so the output is needed only if the transform now throws. */
  readonly isFallback: boolean;
}

type Fields = Record<string, unknown>;

export interface Restored {
  readonly note: Note;
  readonly outputs: Map<string, { input: string | undefined; value: unknown; isFallback: boolean }>;
}

const restored = new WeakMap<object, Restored>();

/** Gives parsed JSON its classes and getters. Throws where a class cannot be found. */
export function applyNotes(json: unknown, { classes, root }: Notes): unknown {
  if (classes.length > 0) wrapTransforms(transformRestored);
  return apply(json, root, classes.map(findClass));
}

function apply(value: unknown, note: Note | undefined, classes: Class[]): unknown {
  if (note?.was === 'undefined') return undefined;
  if (!note || note.was || typeof value !== 'object' || value === null) return value;
  const object = value as Fields;
  for (const [name, json] of note.getters ?? []) defineHidden(object, name, fromJson(json));
  for (const [name, inner] of note.fields ?? []) {
    if (Object.hasOwn(object, name)) object[name] = apply(object[name], inner, classes);
  }
  const outputs: Restored['outputs'] = new Map();
  for (const { name, json, note: inner, isFallback } of note.outputs ?? []) {
    outputs.set(name, {
      input: JSON.stringify(object[name]),
      value: apply(fromJson(json), inner, classes),
      isFallback,
    });
  }
  restored.set(object, { note, outputs });
  if (note.class === undefined) return object;
  const { prototype } = classes[note.class]!;
  // The fields are what `toJSON()` returned, so it must not run over them again.
  if ('toJSON' in prototype) defineHidden(object, 'toJSON', undefined);
  return Object.setPrototypeOf(object, prototype);
}

function defineHidden(object: object, name: string, value: unknown): void {
  if (!Object.hasOwn(object, name)) Object.defineProperty(object, name, { value, writable: true, configurable: true });
}

export function restoredFrom(object: object): Restored | undefined {
  return restored.get(object);
}

/** The stored output for a property, unless the handler has changed that property since. */
export function outputFor(object: object, name: string): { value: unknown; isFallback: boolean } | undefined {
  const output = restored.get(object)?.outputs.get(name);
  return output && output.input === JSON.stringify((object as Fields)[name]) ? output : undefined;
}

/** A copy of a restored object in which dates and buffers are what they were. The handler sees them as JSON. */
export function withDates(object: object): object {
  const origin = restored.get(object);
  if (!origin?.note.fields) return object;
  const descriptors = Object.getOwnPropertyDescriptors(object as Fields);
  for (const [name, { was }] of origin.note.fields) {
    if (Object.hasOwn(descriptors, name)) descriptors[name]!.value = revive(descriptors[name]!.value, was);
  }
  const copy = Object.defineProperties(
    Array.isArray(object) ? [] : Object.create(Object.getPrototypeOf(object)),
    descriptors,
  );
  restored.set(copy, origin);
  return copy;
}

function revive(value: unknown, was: Note['was']): unknown {
  if (was === 'date' && typeof value === 'string') return new Date(value);
  if (typeof value !== 'object' || value === null) return value;
  return was === 'buffer' && 'data' in value ? Buffer.from(value.data as number[]) : withDates(value);
}

/** A `@Transform()` was written for the real instance, so it gets what that held, or its output is used. */
function transformRestored(call: TransformCall, transform: (call: TransformCall) => unknown): unknown {
  if (call.type !== TO_PLAIN || !restored.has(call.obj)) return transform(call);
  const output = outputFor(call.obj, call.key);
  if (output && !output.isFallback) return output.value;
  const obj = withDates(call.obj);
  const isFirst = call.value === (call.obj as Fields)[call.key];
  try {
    return transform({ ...call, obj, value: isFirst ? (obj as Fields)[call.key] : call.value });
  } catch (error) {
    if (!output) throw error;
    return output.value;
  }
}
