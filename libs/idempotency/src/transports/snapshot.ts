import { types } from 'node:util';
import { messageOf } from '../errors.js';
import { isThenable } from '../is-thenable.js';

/** How one place in a result is seen by whatever reads it next. */
export interface Lens {
  look(value: object): View;
}

export interface View {
  /** Handed to `Revive`, to make the same kind of object again. */
  readonly tag: unknown;
  /** Settles when the tag is final. */
  readonly ready?: Promise<unknown>;
  readonly fields: Iterable<[name: string, value: unknown, lens: Lens]>;
}

/** Gives an object that has only its fields yet the rest of its kind, or replaces it. */
export type Revive = (object: Record<string, unknown>, tag: unknown) => unknown;

/** A JSON primitive stands for itself. Anything else is an array that starts with its kind. */
type Node = string | number | boolean | null | [kind: string, ...content: unknown[]];

export function jsonOf(value: object): unknown {
  return 'toJSON' in value && typeof value.toJSON === 'function' ? value.toJSON() : value;
}

/** Sees what JSON sees. */
export const PLAIN: Lens = {
  look(value: object): View {
    const data = jsonOf(value);
    if (typeof data !== 'object' || data === null || Array.isArray(data))
      return { tag: 'json', fields: [['value', data, PLAIN]] };
    return { tag: null, fields: Object.entries(data).map(([name, field]) => [name, field, PLAIN]) };
  },
};

export const revivePlain: Revive = (object, tag) => (tag === 'json' ? object.value : object);

/**
 * A value as text that gives back its dates, buffers, big integers, promises and cycles: a table of nodes, in
 * which objects are referred to by their row. It never pauses in mid-walk, so no rejection goes unhandled.
 */
export async function toSnapshot(root: unknown, rootLens: Lens): Promise<string> {
  const table: Node[] = [null];
  const rowsByLens = new Map<Lens, Map<object, number>>();
  const promises: PromiseLike<unknown>[] = [];

  function encode(value: unknown, lens: Lens): Node {
    if (typeof value === 'bigint') return ['bigint', String(value)];
    if (typeof value === 'number') return Number.isFinite(value) ? value : ['number', String(value)];
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
    if (typeof value !== 'object') return ['undefined'];
    if (types.isDate(value)) return ['date', String(value.getTime())];
    if (Buffer.isBuffer(value)) return ['buffer', value.toString('base64')];
    // Nothing would have started a lazy query that lies outside the schema.
    if (lens === PLAIN && isThenable(value) && !types.isPromise(value)) return ['undefined'];
    const rows = rowsByLens.get(lens) ?? new Map<object, number>();
    rowsByLens.set(lens, rows);
    if (!rows.has(value)) {
      const row = table.push(null) - 1;
      rows.set(value, row);
      if (isThenable(value)) follow(value, row, lens);
      else table[row] = encodeObject(value, lens);
    }
    return ['row', rows.get(value)];
  }

  function encodeObject(value: object, lens: Lens): Node {
    if (Array.isArray(value) || (lens !== PLAIN && types.isSet(value))) {
      return ['array', Array.from(value as Iterable<unknown>, (item) => encode(item, lens))];
    }
    const { tag, fields, ready } = lens.look(value);
    if (ready) promises.push(ready);
    return ['object', tag, Array.from(fields, ([name, field, fieldLens]) => [name, encode(field, fieldLens)])];
  }

  function follow(thenable: PromiseLike<unknown>, row: number, lens: Lens): void {
    const promise = types.isPromise(thenable) ? thenable : startOnce(thenable);
    const filled = promise.then(
      (value) => (table[row] = ['resolved', encode(value, lens)]),
      (error: unknown) => (table[row] = ['rejected', messageOf(error)]),
    );
    filled.catch(() => {}); // It is awaited in its turn.
    promises.push(filled);
  }

  table[0] = encode(root, rootLens);
  for (const promise of promises) await promise;
  return JSON.stringify(table);
}

/** A query builder runs each time that it is awaited, and GraphQL will await it too. */
function startOnce(lazy: PromiseLike<unknown>): Promise<unknown> {
  const promise = new Promise((resolve, reject) => void lazy.then(resolve, reject));
  Reflect.set(lazy, 'then', promise.then.bind(promise));
  return promise;
}

export function fromSnapshot(text: string, revive: Revive): unknown {
  const table = JSON.parse(text) as Node[];
  const values = new Map<number, unknown>();

  function decode(node: Node, row = 0): unknown {
    if (!Array.isArray(node)) return node;
    const [kind, first, second] = node as [string, never, never];
    switch (kind) {
      case 'bigint':
        return BigInt(first);
      case 'number':
        return Number(first);
      case 'date':
        return new Date(Number(first));
      case 'buffer':
        return Buffer.from(first, 'base64');
      case 'row':
        if (!values.has(first)) values.set(first, decode(table[first]!, first));
        return values.get(first);
      case 'resolved':
        return decodePromise(row, () => decode(first));
      case 'rejected':
        return decodePromise(row, () => Promise.reject(new Error(first)));
      case 'array':
        return decodeArray(row, first);
      case 'object':
        return revive(decodeFields(row, second), first);
      default:
        return undefined;
    }
  }

  function decodePromise(row: number, settle: () => unknown): Promise<unknown> {
    const promise = Promise.resolve().then(settle);
    promise.catch(() => {}); // The retry may not ask for this field.
    values.set(row, promise);
    return promise;
  }

  function decodeArray(row: number, nodes: Node[]): unknown[] {
    const items: unknown[] = [];
    values.set(row, items);
    for (const node of nodes) items.push(decode(node));
    return items;
  }

  function decodeFields(row: number, fields: [string, Node][]): Record<string, unknown> {
    const object = {};
    values.set(row, object);
    // Defined, not assigned: the name may be `__proto__`.
    for (const [name, node] of fields) {
      Object.defineProperty(object, name, {
        value: decode(node),
        enumerable: true,
        writable: true,
        configurable: true,
      });
    }
    return object;
  }

  return decode(table[0]!);
}
