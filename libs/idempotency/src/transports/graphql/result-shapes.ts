import { jsonOf, type Lens, PLAIN, revivePlain, type View } from '../snapshot.js';
import { type GraphqlType, type Info, namedType, type Schema, selectedBelow, type Selection } from './schema.js';

/** The type in the schema; and for an object, whether it is that type's `@ObjectType()`, or else its class's name. */
type Tag = [kind: 'scalar', type: string] | [kind: 'object', type: string, origin: true | string | null];

const bySchema = new WeakMap<Schema, Promise<ResultShapes>>();

/** Keeps of a mutation's result what GraphQL will read from it, and gives it back in a shape that reads the same. */
export class ResultShapes {
  /** The classes that this process has met in results, by type and class name. */
  private readonly met = new Map<string, object>();
  private readonly revivedTypes = new WeakMap<object, string>();

  private constructor(
    private readonly types: ReturnType<Schema['getTypeMap']>,
    private readonly objectTypes: Map<string, object>,
  ) {
    // An app's `resolveType` often goes by class, which another process may not be able to give back.
    for (const type of Object.values(types)) {
      const resolve = type?.resolveType;
      if (resolve)
        type.resolveType = (value, ...rest): unknown =>
          this.revivedTypes.get(value as object) ?? resolve(value, ...rest);
    }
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

  lensFor(declared: GraphqlType | undefined, selections: readonly Selection[], context: unknown, info: Info): Lens {
    const type = namedType(declared);
    if (!type) return PLAIN;
    let selected: Map<string, Selection[]> | undefined;
    return {
      look: (value): View => {
        if (type.serialize) return { tag: ['scalar', type.name], fields: [['value', type.serialize(value), PLAIN]] };
        const resolved = type.resolveType?.(value, context, info, type);
        const concrete = (typeof resolved === 'string' && this.types[resolved]) || type;
        const schemaFields = concrete.getFields?.() ?? {};
        const asked = (selected ??= selectedBelow(selections, info));
        const data = dataOf(
          value,
          [...asked.keys()].filter((name) => schemaFields[name]),
        );
        return {
          tag: this.tagFor(value, concrete),
          fields: Array.from(data, ([name, field]) => [
            name,
            field,
            this.lensFor(schemaFields[name]?.type, asked.get(name) ?? [], context, info),
          ]),
        };
      },
    };
  }

  revive(object: Record<string, unknown>, tag: unknown): unknown {
    if (!Array.isArray(tag)) return revivePlain(object, tag);
    const [kind, typeName, origin] = tag as Tag;
    const type = this.types[typeName];
    if (kind === 'scalar') return type?.parseValue ? type.parseValue(object.value) : object.value;
    if (type && !('resolveType' in type)) this.revivedTypes.set(object, typeName);
    const prototype = origin === true ? this.objectTypes.get(typeName) : this.met.get(`${typeName} ${origin}`);
    return prototype ? Object.setPrototypeOf(object, prototype) : object;
  }

  /** Turns the JSON of an operator's resolution into values that the schema's scalars can serialize. */
  parse(json: unknown, declared: GraphqlType | undefined): unknown {
    const type = namedType(declared);
    if (!type || json === null || json === undefined) return json;
    if (Array.isArray(json) && declared !== type) return json.map((item) => this.parse(item, declared));
    if (type.parseValue) return type.name === 'ID' ? json : type.parseValue(json);
    const { __typename: named } = json as { __typename?: string };
    const fields = (this.types[named ?? ''] ?? type).getFields?.() ?? {};
    const entries = Object.entries(json).map(([name, field]) => [name, this.parse(field, fields[name]?.type)]);
    return this.revive(Object.fromEntries(entries) as Record<string, unknown>, ['object', named ?? type.name, true]);
  }

  private tagFor(value: object, { name = '' }: GraphqlType): Tag {
    const prototype = Object.getPrototypeOf(value) as object | null;
    if (prototype === this.objectTypes.get(name)) return ['object', name, true];
    // A document with `toJSON` keeps its data in a form of its own, which its methods would miss.
    if (!prototype || prototype === Object.prototype || 'toJSON' in value) return ['object', name, null];
    this.met.set(`${name} ${prototype.constructor.name}`, prototype);
    return ['object', name, prototype.constructor.name];
  }
}

/** The fields that were asked for, getters included, and the object's own data, which field resolvers may need. */
function dataOf(value: object, asked: string[]): Map<string, unknown> {
  const data = new Map<string, unknown>();
  for (const name of asked) {
    try {
      const field = (value as Record<string, unknown>)[name];
      if (field !== undefined && typeof field !== 'function') data.set(name, field);
    } catch {
      continue; // GraphQL meets the same error, and reports it.
    }
  }
  const json = jsonOf(value);
  for (const [name, field] of Object.entries(typeof json === 'object' && json ? json : value))
    if (!data.has(name)) data.set(name, field);
  return data;
}
