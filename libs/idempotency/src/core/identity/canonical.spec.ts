import { hash } from 'node:crypto';
import fc from 'fast-check';
import { of } from 'rxjs';
import { expect, it } from 'vitest';
import { PayloadTooDeepError, PayloadUnreadableError } from '../errors.js';
import { canonical } from './canonical.js';

const SEEDED = { seed: 4900, numRuns: 500 };

function reverseKeys(value) {
  if (Array.isArray(value)) return value.map(reverseKeys);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .toReversed()
      .map(([name, field]) => [name, reverseKeys(field)]),
  );
}

it('ignores the order of keys', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => canonical(reverseKeys(value)) === canonical(value)),
    SEEDED,
  );
});

it('loses nothing of JSON data, so two different payloads never match', () => {
  fc.assert(
    fc.property(fc.json(), (text) => {
      expect(JSON.parse(canonical(JSON.parse(text)))).toEqual(JSON.parse(text));
    }),
    SEEDED,
  );
});

it('writes a list of any length as JSON does', () => {
  for (let length = 0; length <= 200; length++) {
    const list = Array.from({ length }, (_, id) => ({ id }));
    expect(canonical(list)).toBe(JSON.stringify(list));
  }
});

it('tells apart what JSON would blur', () => {
  const values = [
    [null, undefined, Number.NaN, Infinity, 1, '1', 1n, [], {}, [undefined], [null], '\ud800', '\ufffd', /a/, /b/],
    [
      new Date(0),
      new Date(1),
      new Set([1]),
      new Set([2]),
      new Map([[1, 1]]),
      new Map([[1, 2]]),
      Buffer.from('a'),
      Buffer.from('b'),
    ],
    [new URLSearchParams('a=1'), new URLSearchParams('a=2'), JSON.parse('{"__proto__":1}'), { toJSON: 1 }],
  ].flat();
  expect(new Set(values.map((value) => canonical(value))).size).toBe(values.length);
});

it('refuses a cycle, a promise and a stream', () => {
  const cycle: unknown[] = [];
  cycle.push(cycle, cycle);
  expect(() => canonical(cycle)).toThrow(PayloadTooDeepError);
  for (const file of [Promise.resolve(), new ReadableStream(), new Blob([]), of(1)])
    expect(() => canonical({ file })).toThrow(PayloadUnreadableError);
});

it.each(['subscribe', 'then', 'pipe', 'toJSON', 'toString', 'constructor'])(
  'takes a field named %s as data',
  (name) => {
    class Dto {}
    expect(canonical(Object.assign(new Dto(), { [name]: true }))).toBe(`{"${name}":true}`);
  },
);

it('takes an entity with a subscribe() method as data', () => {
  class Customer {
    id = 7;
    subscribe() {}
  }
  expect(canonical(new Customer())).toBe('{"id":7}');
});

it('sorts keys by their code units', () => {
  expect(canonical({ b: 1, é: 1, B: 1, 10: 1, 9: 1, a: '\n' })).toBe('{"10":1,"9":1,"B":1,"a":"\\n","b":1,"é":1}');
});

/** The text as 0.2.0 made it, which the fingerprints of its records hold. */
function released(value): string {
  if (typeof value === 'string') return JSON.stringify(value);
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value !== 'object' || value === null) return String(value);
  if (Array.isArray(value)) return `[${Array.from(value, released).join()}]`;
  if (ArrayBuffer.isView(value)) return `#${hash('sha256', value as Uint8Array, 'hex')}`;
  if (value instanceof Map || value instanceof Set) return `<${[...value].map(released).sort().join()}>`;
  if (value instanceof Date) return released(value.toJSON());
  const names = Object.keys(value).filter((name) => value[name] !== undefined);
  return `{${names
    .sort()
    .map((name) => `${JSON.stringify(name)}:${released(value[name])}`)
    .join()}}`;
}

it('makes the text that 0.2.0 made, in a small payload and anywhere in a large one', () => {
  const anything = fc.anything({
    key: fc.oneof(fc.constantFrom('a', 'b', 'c', '1', '10', '2', '__proto__'), fc.string({ unit: 'binary' })),
    stringUnit: fc.oneof(
      fc.constantFrom('"', '\\', '\n', '\x7f', 'é', '\ud800', '😀', '\0'.repeat(300)),
      fc.constantFrom(' ', 'a', '~'),
    ),
    withBigInt: true,
    withDate: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
    withNullPrototype: true,
    withSparseArray: true,
  });
  // The filler ends near the end of the buffer in which the text is gathered.
  const filler = fc.nat(200).map((more) => [...Array(59).fill('a'.repeat(1000)), ...Array(1450 + more).fill('a')]);
  fc.assert(
    fc.property(fc.array(anything), filler, (values, before) => {
      for (const value of [values, [before, values, values]]) expect(canonical(value)).toBe(released(value));
    }),
    { ...SEEDED, numRuns: 300 },
  );
});

it('writes every UTF-16 code unit as JSON does', () => {
  const texts = Array.from({ length: 0x10000 }, (_, code) => `a${String.fromCharCode(code)}é`);
  expect(canonical(texts)).toBe(JSON.stringify(texts));
});

it('carries nothing over from a payload that it refused, or into one that a toJSON() asks for', () => {
  class Signed {
    toJSON() {
      return canonical({ b: 1 });
    }
  }
  expect(() => canonical(['a', Symbol('b')])).toThrow(PayloadUnreadableError);
  expect(canonical(['a', new Signed(), 'c'])).toBe(JSON.stringify(['a', '{"b":1}', 'c']));
});
