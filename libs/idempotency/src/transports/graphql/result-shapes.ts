import { isThenable } from '../../is-thenable.js';
import { jsonOf, type Lens, PLAIN, revivePlain, type View } from '../snapshot.js';
import { type GraphqlType, type Info, namedType, type Schema, selectedBelow, type Selection } from './schema.js';

/**
 * The type in the schema; whether the value was that type's `@ObjectType()`, or else its class's name; and for a
 * custom scalar, what it serialized to.
 */
type Tag = [type: string, origin: true | typeof PARSED | string | null, serialized?: unknown];

const PARSED = 0;
const BUILT_IN_SCALARS = ['String', 'ID', 'Int', 'Float', 'Boolean'];
const bySchema = new WeakMap<Schema, Promise<ResultShapes>>();

/** Keeps of a mutation's result what GraphQL will read from it, and gives it back in a shape that reads the same. */
export class ResultShapes {
  /** The classes that this process has met in results, by type and class name. */
  private readonly met = new Map<string, object>();
  private readonly revived = new WeakMap<object, Tag>();

  private constructor(
    private readonly types: ReturnType<Schema['getTypeMap']>,
    private readonly objectTypes: Map<string, object>,
  ) {
    for (const type of Object.values(types)) if (type) this.teach(type);
  }

  static of(schema: Schema): Promise<ResultShapes> {
    const shapes =
      bySchema.get(schema) ??
      import('@nestjs/graphql').then(({ TypeMetadataStorage }) => {
        const classes = TypeMetadataStorage.getObjectTypesMetadata();
        return new ResultShapes(
          schema.getTypeMap(),
          new Map(classes.map(({ name, target }) => [name, target.prototype as object])),
        );
      });
    bySchema.set(schema, shapes);
    return shapes;
  }

  /** There is one lens for each place in the query, and one for each type beyond it, so a cycle in the data ends. */
  lensFor(context: unknown, info: Info): Lens {
    const beyondQuery = new Map<GraphqlType, Lens>();

    const lensAt = (declared: GraphqlType | undefined, selections: readonly Selection[] = []): Lens => {
      const type = namedType(declared);
      if (!type) return PLAIN;
      if (selections.length === 0 && beyondQuery.has(type)) return beyondQuery.get(type)!;
      const asked = selectedBelow(selections, info);
      const children = new Map<object | undefined, Lens>();

      const look = (value: object): View => {
        if (type.serialize) return this.scalarView(value, type);
        // An id that a field resolver will turn into the object.
        if (typeof jsonOf(value) !== 'object') return PLAIN.look(value);
        const resolved = attempt(() => type.resolveType?.(value, context, info, type));
        const concrete = this.typeNamed(resolved) ?? type;
        const tag = this.tagFor(value, concrete);
        const retag = (name: unknown): unknown => Object.assign(tag, this.tagFor(value, this.typeNamed(name) ?? type));
        const fields = Array.from(dataOf(value, asked.keys()), ([name, data]): [string, unknown, Lens] => {
          const field = concrete.getFields?.()[name];
          if (!children.has(field)) children.set(field, lensAt(field?.type, asked.get(name)));
          return [name, data, children.get(field)!];
        });
        return {
          tag,
          fields,
          ready: isThenable(resolved) ? Promise.resolve(resolved).then(retag, () => {}) : undefined,
        };
      };

      const lens = { look };
      if (selections.length === 0) beyondQuery.set(type, lens);
      return lens;
    };
    return lensAt(info.returnType, info.fieldNodes);
  }

  revive(object: Record<string, unknown>, tag: unknown): unknown {
    if (!Array.isArray(tag)) return revivePlain(object, tag);
    const [typeName, origin, serialized] = tag as Tag;
    if (origin === PARSED) return this.types[typeName]?.parseValue?.(serialized) ?? serialized;
    this.revived.set(object, tag as Tag);
    const prototype = origin === true ? this.objectTypes.get(typeName) : this.met.get(`${typeName} ${origin}`);
    return prototype ? Object.setPrototypeOf(object, prototype) : object;
  }

  /** Turns the JSON of an operator's resolution into values that the schema's scalars can serialize. */
  parse(json: unknown, declared: GraphqlType | undefined): unknown {
    const type = namedType(declared);
    if (!type || json === null || json === undefined) return json;
    if (Array.isArray(json) && declared !== type) return json.map((item) => this.parse(item, declared));
    if (type.parseValue) return attempt(() => type.parseValue!(json)) ?? json;
    const { __typename: named } = json as { __typename?: string };
    const fields = (this.typeNamed(named) ?? type).getFields?.() ?? {};
    const entries = Object.entries(json).map(([name, field]) => [name, this.parse(field, fields[name]?.type)]);
    return this.revive(Object.fromEntries(entries) as Record<string, unknown>, [named ?? type.name, true]);
  }

  /** An app's `resolveType` and `serialize` often go by class, which another process may not be able to give back. */
  private teach(type: GraphqlType): void {
    const { resolveType } = type;
    if (resolveType) {
      type.resolveType = (value, ...rest): unknown => {
        const known = this.typeNamed(this.revived.get(value as object)?.[0]);
        return known && !known.resolveType ? known.name : resolveType(value, ...rest);
      };
    }
    if (!type.serialize || BUILT_IN_SCALARS.includes(type.name!) || type.name!.startsWith('__')) return;
    const serialize = type.serialize.bind(type);
    type.serialize = (value): unknown => {
      const tag = this.revived.get(value as object);
      return tag && tag[0] === type.name && tag.length === 3 ? tag[2] : serialize(value);
    };
  }

  /** A field with a resolver of its own may hold anything, so a value that does not serialize is only data. */
  private scalarView(value: object, type: GraphqlType): View {
    const serialized = attempt(() => type.serialize!(value));
    if (serialized === undefined || serialized === value) return PLAIN.look(value);
    if (BUILT_IN_SCALARS.includes(type.name!)) return PLAIN.look({ toJSON: () => serialized });
    // The scalar can make its own class again, as for an `ObjectId`.
    const parsed = attempt(() => type.parseValue!(serialized));
    if (
      value.constructor !== Object &&
      parsed?.constructor === value.constructor &&
      attempt(() => type.serialize!(parsed)) === serialized
    ) {
      return { tag: [type.name, PARSED, serialized], fields: [] };
    }
    const fields = Object.entries(value).map(([name, data]): [string, unknown, Lens] => [name, data, PLAIN]);
    return { tag: [...this.tagFor(value, type), serialized], fields };
  }

  private typeNamed(name: unknown): GraphqlType | undefined {
    return typeof name === 'string' ? this.types[name] : undefined;
  }

  private tagFor(value: object, { name = '' }: GraphqlType): Tag {
    const prototype = Object.getPrototypeOf(value) as object | null;
    if (prototype === this.objectTypes.get(name)) return [name, true];
    // A document with `toJSON` keeps its data in a form of its own, which its methods would miss.
    if (!prototype || prototype === Object.prototype || 'toJSON' in value) return [name, null];
    this.met.set(`${name} ${prototype.constructor.name}`, prototype);
    return [name, prototype.constructor.name];
  }
}

/** Runs the app's code ahead of GraphQL, which meets the same error later and reports it. */
function attempt(action: () => unknown): unknown {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** The fields that were asked for, getters included, and the object's own data, which field resolvers may need. */
function dataOf(value: object, asked: Iterable<string>): Map<string, unknown> {
  const data = new Map<string, unknown>();
  for (const name of asked) {
    const field = attempt(() => (value as Record<string, unknown>)[name]);
    if (field !== undefined && typeof field !== 'function') data.set(name, field);
  }
  for (const [name, field] of Object.entries(jsonOf(value) ?? {})) if (!data.has(name)) data.set(name, field);
  return data;
}
