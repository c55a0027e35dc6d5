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
