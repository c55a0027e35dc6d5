// The parts of graphql-js that this package reads, so that its types need not be installed.

export interface GraphqlType {
  name?: string;
  /** Lists and non-null types. */
  ofType?: GraphqlType;
  getFields?(): Record<string, { type: GraphqlType } | undefined>;
  /** Unions and interfaces. */
  resolveType?: (value: unknown, ...rest: unknown[]) => unknown;
  /** Scalars and enums. */
  serialize?(value: unknown): unknown;
  parseValue?(value: unknown): unknown;
}

export interface Schema {
  getTypeMap(): Record<string, GraphqlType | undefined>;
}

export interface Selection {
  kind: string;
  name?: { value: string };
  selectionSet?: { selections: readonly Selection[] };
}

export interface Info {
  fieldName: string;
  fieldNodes: readonly Selection[];
  fragments: Record<string, Selection>;
  returnType: GraphqlType;
  schema: Schema;
}

export function namedType(type: GraphqlType | undefined): GraphqlType | undefined {
  return type?.ofType ? namedType(type.ofType) : type;
}

/** The fields that a query asks for below these ones, through any fragments. */
export function selectedBelow(parents: readonly Selection[], info: Info): Map<string, Selection[]> {
  const byName = new Map<string, Selection[]>();
  const scopes = new Set(parents);
  for (const scope of scopes) {
    for (const selection of scope.selectionSet?.selections ?? []) {
      const name = selection.name?.value ?? '';
      if (selection.kind !== 'Field')
        scopes.add(selection.kind === 'FragmentSpread' ? info.fragments[name]! : selection);
      else if (!byName.get(name)?.push(selection)) byName.set(name, [selection]);
    }
  }
  return byName;
}
