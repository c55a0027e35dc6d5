import { types } from 'node:util';
import { rulesOf } from '../patches/class-transformer.js';
import { type Note, type Notes, outputFor, restoredFrom, withDates } from './apply-notes.js';
import { isInstance, toJson } from './json.js';
import { type ClassName, classWithRules, nameOfClass } from './result-classes.js';
import { needsNoRules, propertiesWith, transformed } from './result-rules.js';

type Fields = Record<string, unknown> & { toJSON?: unknown };

/** A getter can make a new instance with the same getter each time. */
const MAX_COMPUTED_DEPTH = 3;

/** Walks a result that JSON can hold, and notes what JSON leaves out. Throws where a class has no clear name. */
export function takeNotes(result: unknown): Notes | undefined {
  const walk = new Walk();
  const root = walk.note(result, { isUnderRules: false, computedDepth: 0 });
  return root && { classes: walk.classes, root };
}

interface Place {
  readonly isUnderRules: boolean;
  /** How many getters and transforms lie on the way here. */
  readonly computedDepth: number;
}

class Walk {
  readonly classes: ClassName[] = [];
  private readonly classIndexes = new Map<unknown, number>();
  private readonly ancestors = new Set<unknown>();
  /** Counts the instances, such as ids, that come back without their methods. */
  private losses = 0;

  /** `source` is what stood in the value's place before a `toJSON()` further up copied it. */
  note(value: unknown, place: Place, source?: unknown): Note | undefined {
    if (!isObject(value)) return undefined;
    if (types.isDate(value)) return place.isUnderRules ? { was: 'date' } : undefined;
    if (Buffer.isBuffer(value)) return place.isUnderRules ? { was: 'buffer' } : undefined;
    const own = withDates(value) as Fields;
    const data: unknown = typeof own.toJSON === 'function' ? own.toJSON() : own;
    const isCopy = data === own && !isInstance(value) && isObject(source) && source !== value;
    this.ancestors.add(value);
    const note = this.noteObject(isCopy ? (source as Fields) : own, data, place, isCopy);
    this.ancestors.delete(value);
    return Object.keys(note).length > 0 ? note : undefined;
  }

  /** `data` is what the JSON was made from: the object itself, or what a `toJSON()` gave for it. */
  private noteObject(object: Fields, data: unknown, outer: Place, isCopy: boolean): Note {
    const target = isInstance(object) ? classWithRules(object) : undefined;
    const isReshaped = data !== object;
    const getsClass = target && !(isReshaped && needsNoRules(object, data, rulesOf(target)));
    if (isReshaped || (isInstance(object) && !getsClass)) this.losses++;
    if (!isObject(data) || ArrayBuffer.isView(data)) return {};

    const note: Note = getsClass ? { class: this.indexOfClass(object) } : {};
    const place = getsClass ? { ...outer, isUnderRules: true } : outer;
    const rules = getsClass ? rulesOf(target) : [];
    const lossy = new Set<string>();
    for (const [name, value] of Object.entries(data)) {
      const source: unknown = isReshaped ? Object.getOwnPropertyDescriptor(object, name)?.value : undefined;
      if (this.noteField(note, name, () => this.note(value, place, source))) lossy.add(name);
    }
    if (place.computedDepth >= MAX_COMPUTED_DEPTH) return note;

    const computed = { ...place, computedDepth: place.computedDepth + 1 };
    // A copy may be of another item than the one in its place, so it takes no value from that one.
    const exposed = isCopy ? [] : propertiesWith('Expose', rules);
    for (const name of new Set([...exposed, ...(isReshaped ? [] : getterNames(object))])) {
      if (Object.prototype.propertyIsEnumerable.call(data, name)) continue;
      const got = this.compute(() => read(object, name, exposed.includes(name)));
      if (!got) continue;
      (note.getters ??= []).push([name, got.json]);
      if (this.noteField(note, name, () => this.note(got.value, computed))) lossy.add(name);
    }

    const needsOutputs = isReshaped || lossy.size > 0 || restoredFrom(object)?.outputs.size;
    for (const name of needsOutputs ? propertiesWith('Transform', rules) : []) {
      const earlier = outputFor(object, name);
      const got = this.compute(() => (earlier ? earlier.value : transformed(object, name, rules)));
      if (!got || (isCopy && got.json !== JSON.stringify((data as Fields)[name]))) continue;
      const isFallback = earlier?.isFallback ?? !(isReshaped || lossy.has(name));
      (note.outputs ??= []).push({ name, json: got.json, note: this.note(got.value, computed), isFallback });
    }
    return note;
  }

  /** Returns whether the field holds an object that comes back without its methods. */
  private noteField(parent: Note, name: string, take: () => Note | undefined): boolean {
    const lossesBefore = this.losses;
    const note = take();
    if (note) (parent.fields ??= []).push([name, note]);
    return this.losses > lossesBefore;
  }

  /** Nobody may ever ask for this value, so one that throws or that JSON cannot hold is left out. */
  private compute(action: () => unknown): { value: unknown; json: string } | undefined {
    try {
      const value = action();
      if (types.isPromise(value)) value.catch(() => {});
      return this.ancestors.has(value) ? undefined : { value, json: toJson(value) };
    } catch {
      return undefined;
    }
  }

  private indexOfClass(instance: object): number {
    const prototype: unknown = Object.getPrototypeOf(instance);
    if (!this.classIndexes.has(prototype))
      this.classIndexes.set(prototype, this.classes.push(nameOfClass(instance)) - 1);
    return this.classIndexes.get(prototype)!;
  }
}

/** Those that the class declares. An ORM's lazy relations, which start a query, are defined on each instance. */
function getterNames(object: object): string[] {
  const names = restoredFrom(object)?.note.getters?.map(([name]) => name) ?? [];
  for (let level = object; isInstance(level); level = Object.getPrototypeOf(level) as object) {
    for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(Object.getPrototypeOf(level)))) {
      if ('get' in descriptor && !Object.hasOwn(object, name)) names.push(name);
    }
  }
  return names;
}

/** The serializer calls a method that is exposed. */
function read(object: Fields, name: string, isExposed: boolean): unknown {
  const value = object[name];
  return typeof value === 'function' && isExposed ? value.call(object) : value;
}

function isObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null;
}
