import { types } from 'node:util';

/**
 * Tells whether a value has been changed in place since its snapshot was taken. A second snapshot would tell too, but
 * would run the app's getters again, and may differ for that alone. This compares only what each object holds itself.
 */
export class ChangeWatch {
  private readonly objects = new Set<object>();
  /** The parts of all the objects, in their order. A list for each would cost the garbage collector more than all the rest. */
  private readonly noted: unknown[] = [];

  /** Notes what these objects hold now. An object that is known already keeps its earlier note. */
  add(objects: readonly object[]): void {
    const note = (part: unknown): unknown => this.noted.push(part);
    for (const object of objects) {
      if (this.objects.has(object)) continue;
      this.objects.add(object);
      forEachPart(object, note);
    }
  }

  hasChanged(): boolean {
    let place = 0;
    let isSame = true;
    const compare = (part: unknown): void => {
      if (!Object.is(part, this.noted[place++])) isSame = false;
    };
    for (const object of this.objects) forEachPart(object, compare);
    return !isSame;
  }
}

/** Follows the last part of each object, so that one which has grown or shrunk differs there. */
const END = Symbol('end');

/** Visits one level of an object. No getter is run. */
function forEachPart(object: object, visit: (part: unknown) => void): void {
  const items = itemsOf(object);
  if (items) {
    for (const item of items) visit(item);
  } else {
    for (const name of Object.keys(object)) {
      if (isInternal(name)) continue;
      visit(name);
      visit(Object.getOwnPropertyDescriptor(object, name)?.value);
    }
  }
  visit(END);
}

/** What a collection or a date holds. */
function itemsOf(object: object): Iterable<unknown> | undefined {
  if (Array.isArray(object) || types.isSet(object)) return object;
  if (types.isDate(object)) return [object.getTime()];
  if (types.isMap(object)) return [...object.keys(), ...object.values()];
  // A note of bytes would be a second copy of them.
  return ArrayBuffer.isView(object) ? [] : undefined;
}

/** ORMs keep their bookkeeping under such names, and write it when a lazy relation is merely read. */
function isInternal(name: string): boolean {
  return name.startsWith('$') || name.startsWith('__');
}
