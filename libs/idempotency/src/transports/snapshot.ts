import { types } from 'node:util';

/** What GraphQL will go on to read from a result, beyond what JSON would keep. */
export interface Shapes {
  /** Every field name in the schema. A getter with such a name is read and kept. */
  readonly fieldNames: ReadonlySet<string>;
  /** The prototypes of `@ObjectType()` classes, by their names in the schema, which survive a class's rename. */
  readonly prototypes: ReadonlyMap<string, object>;
}

/** A JSON primitive stands for itself. Anything else is an array that starts with its kind. */
type Node = string | number | boolean | null | [kind: string, ...content: unknown[]];

const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';

/** A value as text that gives back its dates, buffers, big integers, cycles and GraphQL classes. */
export async function toSnapshot(root: unknown, shapes?: Shapes): Promise<string> {
  const names = new Map(Array.from(shapes?.prototypes ?? [], ([name, prototype]) => [prototype, name]));
  const seen = new Map<object, number>();

  async function encodeAll(items: Iterable<unknown>): Promise<Node[]> {
    const nodes: Node[] = [];
    for (const item of items) nodes.push(await encode(shapes && isThenable(item) ? await item : item));
    return nodes;
  }

  async function encode(value: unknown): Promise<Node> {
    if (typeof value === 'bigint') return ['bigint', String(value)];
    if (typeof value === 'number') return Number.isFinite(value) ? value : ['number', String(value)];
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
    if (typeof value !== 'object') return ['undefined'];
    if (types.isDate(value)) return ['date', String(value.getTime())];
    if (Buffer.isBuffer(value)) return ['buffer', value.toString('base64')];
    if (seen.has(value)) return ['seen', seen.get(value)];

    const name = names.get(Object.getPrototypeOf(value) as object);
    const data: unknown = !name && 'toJSON' in value && typeof value.toJSON === 'function' ? value.toJSON() : value;
    if (typeof data !== 'object' || data === null) return encode(data);
    seen.set(value, seen.size);
    if (Array.isArray(data) || (shapes && types.isSet(data))) return ['array', ...(await encodeAll(data))];
    const fields = { ...data, ...(shapes && gettersOf(value, shapes)) };
    return ['object', name ?? null, Object.keys(fields), await encodeAll(Object.values(fields))];
  }

  return JSON.stringify(await encode(root));
}

function gettersOf(instance: object, { fieldNames }: Shapes): Record<string, unknown> {
  const values: Record<string, unknown> = {};
  for (
    let level = Object.getPrototypeOf(instance) as object | null;
    level && level !== Object.prototype;
    level = Object.getPrototypeOf(level) as object | null
  ) {
    for (const name of Object.getOwnPropertyNames(level)) {
      if (!fieldNames.has(name)) continue;
      try {
        const value = (instance as Record<string, unknown>)[name];
        // A lazy relation would load the whole database, one promise after another.
        if (isThenable(value)) value.then(undefined, () => {});
        else if (typeof value !== 'function') values[name] = value;
      } catch {
        continue; // GraphQL reports it, if the field is asked for.
      }
    }
  }
  return values;
}

export function fromSnapshot(text: string, shapes?: Shapes): unknown {
  const seen: object[] = [];

  function decode(node: Node): unknown {
    if (!Array.isArray(node)) return node;
    const [kind, ...content] = node;
    const first = content[0] as string;
    switch (kind) {
      case 'bigint':
        return BigInt(first);
      case 'number':
        return Number(first);
      case 'date':
        return new Date(Number(first));
      case 'buffer':
        return Buffer.from(first, 'base64');
      case 'seen':
        return seen[Number(first)];
      case 'array': {
        const items: unknown[] = [];
        seen.push(items);
        for (const item of content) items.push(decode(item as Node));
        return items;
      }
      case 'object': {
        const [, names, values] = content as [unknown, string[], Node[]];
        const object = Object.create(shapes?.prototypes.get(first) ?? Object.prototype) as object;
        seen.push(object);
        // Defined, not assigned: the class may have a getter of that name, and the name may be `__proto__`.
        names.forEach((name, index) =>
          Object.defineProperty(object, name, {
            value: decode(values[index]!),
            enumerable: true,
            writable: true,
            configurable: true,
          }),
        );
        return object;
      }
      default:
        return undefined;
    }
  }

  return decode(JSON.parse(text) as Node);
}
