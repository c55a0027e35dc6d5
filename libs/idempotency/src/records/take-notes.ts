import { types } from 'node:util';
import { type Rule, rulesOf, serialize, TO_PLAIN } from '../patches/class-transformer.js';
import { type Note, type Notes, type Output, outputFor, restoredFrom, withDates } from './apply-notes.js';
import { isInstance, toJson } from './json.js';
import { type ClassName, classWithRules, nameOfClass } from './result-classes.js';

type Fields = Record<string, unknown> & { toJSON?: unknown };
type Rules = ReturnType<typeof rulesOf>;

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

  note(value: unknown, place: Place): Note | undefined {
    if (typeof value !== 'object' || value === null) return undefined;
    if (types.isDate(value)) return place.isUnderRules ? { was: 'date' } : undefined;
    if (Buffer.isBuffer(value)) return place.isUnderRules ? { was: 'buffer' } : undefined;
    this.ancestors.add(value);
    const note = this.noteObject(withDates(value) as Fields, place);
    this.ancestors.delete(value);
    return Object.keys(note).length > 0 ? note : undefined;
  }

  private noteObject(object: Fields, outer: Place): Note {
    const data: unknown = typeof object.toJSON === 'function' ? object.toJSON() : object;
    const target = isInstance(object) ? classWithRules(object) : undefined;
    const rules = target ? rulesOf(target) : [];
    const isReshaped = data !== object;
    const getsClass = target && !(isReshaped && needsNoRules(object, data, rules));
    if (isInstance(object) && (isReshaped || !getsClass)) this.losses++;
    if (typeof data !== 'object' || data === null || ArrayBuffer.isView(data)) return {};

    const note: Note = getsClass ? { class: this.indexOfClass(object) } : {};
    const place = getsClass ? { ...outer, isUnderRules: true } : outer;
    const lossy = new Set<string>();
    const noteField = (name: string, value: unknown, at: Place): void => {
      const lossesBefore = this.losses;
      const inner = this.note(value, at);
      if (inner) (note.fields ??= []).push([name, inner]);
      if (this.losses > lossesBefore) lossy.add(name);
    };
    for (const [name, value] of Object.entries(data)) noteField(name, value, place);
    if (place.computedDepth >= MAX_COMPUTED_DEPTH) return note;

    const computed = { ...place, computedDepth: place.computedDepth + 1 };
    const exposed = getsClass ? propertiesWith('Expose', rules) : [];
    for (const name of new Set([...exposed, ...(isReshaped ? [] : getterNames(object))])) {
      if (Object.prototype.propertyIsEnumerable.call(data, name)) continue;
      const got = this.compute(() =>
        typeof object[name] === 'function' && exposed.includes(name) ? object[name]() : object[name],
      );
      if (!got) continue;
      (note.getters ??= []).push([name, got.json]);
      noteField(name, got.value, computed);
    }

    const needsOutputs = getsClass && (isReshaped || lossy.size > 0 || restoredFrom(object)?.outputs.size);
    for (const name of needsOutputs ? propertiesWith('Transform', rules) : []) {
      const earlier = outputFor(object, name);
      const got = this.compute(() => (earlier ? earlier.value : transformed(object, name, rules)));
      if (!got) continue;
      const isFallback = earlier?.isFallback ?? !(isReshaped || lossy.has(name));
      const output: Output = { name, json: got.json, note: this.note(got.value, computed), isFallback };
      (note.outputs ??= []).push(output);
    }
    return note;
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

function propertiesWith(wanted: Rules[number][0], rules: Rules): string[] {
  return [
    ...new Set(rules.flatMap(([kind, { propertyName }]) => (kind === wanted && propertyName ? [propertyName] : []))),
  ];
}

function dependsOnRoute({ options }: Rule): boolean {
  return Boolean(options?.groups?.length) || options?.since !== undefined || options?.until !== undefined;
}

/** True where `toJSON()` leaves no fields, or has applied the rules already, as `instanceToPlain(this)` does. */
function needsNoRules(object: object, data: unknown, rules: Rules): boolean {
  if (typeof data !== 'object' || data === null || Array.isArray(data)) return true;
  if (rules.some(([, rule]) => dependsOnRoute(rule))) return false;
  try {
    return JSON.stringify(serialize(object)) === JSON.stringify(data);
  } catch {
    return false;
  }
}

/** Throws where the output would depend on the route's serializer options, which are not known yet. */
function transformed(obj: Fields, key: string, rules: Rules): unknown {
  const refuse = (): never => {
    throw new Error('The transform depends on the options.');
  };
  const options = new Proxy({}, { get: refuse, has: refuse, ownKeys: refuse });
  let value = obj[key];
  for (const [, rule] of rules) {
    if (rule.propertyName !== key || !rule.transformFn) continue;
    value = dependsOnRoute(rule) ? refuse() : rule.transformFn({ value, key, obj, type: TO_PLAIN, options });
  }
  return value;
}
