import { types } from 'node:util';

/** Reads the objects at one place in a result as the transport will, so that a snapshot keeps just that. */
export interface Reader {
  read(value: object): Contents;
  /** The promise that the transport would await in place of this thenable, if it awaits any. */
  promiseOf?(thenable: PromiseLike<unknown>): Promise<unknown> | undefined;
}

export interface Contents {
  /** Stored as JSON, and handed to `Revive` to make the same kind of object again. */
  readonly tag: unknown;
  /** Settles when the tag is final. */
  readonly ready?: Promise<unknown>;
  readonly fields: Iterable<Field>;
  /** What the object's own `toString()` says. */
  readonly text?: string;
}

/** A hidden field can be read by its name, but is not enumerable. */
export type Field = [name: string, value: unknown, reader: Reader, isHidden?: boolean];

/** Gives an object that has only its fields yet the rest of its kind, or replaces it. */
export type Revive = (object: Record<string, unknown>, tag: unknown) => unknown;

/** For a transport that sends JSON. Kafka sends an object's `toString()` instead, where it has its own. */
export const AS_JSON: Reader = {
  read(value: object): Contents {
    refuseUnreadable(value);
    return { ...jsonContents(jsonOf(value), AS_JSON), text: textOf(value) };
  },
};

/** For gRPC, which reads each field by its name, getters included, and never calls `toJSON()`. */
export const AS_PROPERTIES: Reader = {
  read(value: object): Contents {
    refuseUnreadable(value);
    const fields = Array.from(propertyNames(value), (name): Field => {
      const isHidden = !Object.prototype.propertyIsEnumerable.call(value, name);
      return [name, attempt(() => Reflect.get(value, name)), AS_PROPERTIES, isHidden];
    });
    return { tag: null, fields, text: textOf(value) };
  },
};

export const reviveJson: Revive = (object, tag) => (tag === 'json' ? object.value : object);

export function hasToJson(value: object): value is { toJSON(): unknown } {
  return 'toJSON' in value && typeof value.toJSON === 'function';
}

export function jsonOf(value: object): unknown {
  return hasToJson(value) ? value.toJSON() : value;
}

/** The fields of an object, or else a value that `reviveJson` puts in the object's place. */
export function jsonContents(data: unknown, reader: Reader): Contents {
  if (Array.isArray(data)) return { tag: 'json', fields: [['value', Array.from(data), reader]] };
  if (typeof data !== 'object' || data === null) return { tag: 'json', fields: [['value', data, reader]] };
  return { tag: null, fields: Object.entries(data).map(([name, field]) => [name, field, reader]) };
}

/** Runs the app's code ahead of the transport, which meets the same error later if it needs the value. */
export function attempt<Value>(action: () => Value): Value | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

function refuseUnreadable(value: object): void {
  if (types.isBoxedPrimitive(value)) throw new TypeError('it holds a boxed primitive');
  if (value instanceof Blob || (Symbol.asyncIterator in value && ('pipe' in value || !Object.keys(value).length))) {
    throw new TypeError('it holds a stream');
  }
}

function textOf(value: { toString?: () => unknown }): string | undefined {
  if (typeof value.toString !== 'function') return undefined;
  const text = attempt(() => String(value.toString!()));
  return text === '[object Object]' ? undefined : text;
}

/** Leaves out the objects that a class shares and an ORM's `$` internals, since no message is made from those. */
function propertyNames(value: object): Set<string> {
  const isBase = (level: object | null): boolean => level === null || Object.getPrototypeOf(level) === null;
  const names = new Set(Object.getOwnPropertyNames(value));
  for (let level = Object.getPrototypeOf(value) as object; !isBase(level); level = Object.getPrototypeOf(level)) {
    for (const [name, { value: shared }] of Object.entries(Object.getOwnPropertyDescriptors(level))) {
      if (Object(shared) !== shared) names.add(name);
    }
    for (const name of names) if (name.startsWith('$')) names.delete(name);
  }
  return names;
}
