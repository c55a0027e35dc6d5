import { types } from 'node:util';

type Dropped = undefined | symbol | ((...args: never[]) => unknown);

/** What `JSON.parse(JSON.stringify(value))` gives for a `Value`: a `Date` is a string, and methods are gone. */
export type Jsonified<Value> = unknown extends Value
  ? Value
  : Value extends { toJSON(): infer Json }
    ? Jsonified<Json>
    : Value extends string | number | boolean | null | void
      ? Value
      : Value extends bigint | Dropped | ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
        ? never
        : Value extends readonly unknown[]
          ? { -readonly [Index in keyof Value]: JsonifiedItem<Value[Index]> }
          : {
              [Name in keyof Value as Value[Name] extends Dropped ? never : Exclude<Name, symbol>]: Jsonified<
                Value[Name]
              >;
            };

type JsonifiedItem<Item> = Item extends Dropped ? null : Jsonified<Item>;

function refuseLosses(_name: string, value: unknown): unknown {
  if (types.isMap(value) || types.isSet(value)) throw new TypeError('it holds a Map or a Set');
  if (typeof value === 'number' && !Number.isFinite(value)) throw new TypeError(`it holds ${value}`);
  return value;
}

/** JSON, or no text for `undefined`. Throws where JSON would lose data without a word. */
export function toJson(value: unknown): string {
  if (typeof value === 'function' || typeof value === 'symbol') throw new TypeError(`it is a ${typeof value}`);
  return JSON.stringify(value, refuseLosses) ?? '';
}

export function fromJson(text: string): unknown {
  return text === '' ? undefined : JSON.parse(text);
}
