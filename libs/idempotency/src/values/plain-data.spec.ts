import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { jsonOfPlainData } from './plain-data.js';

const isPlainData = (...args: Parameters<typeof jsonOfPlainData>) => jsonOfPlainData(...args) !== undefined;

class Row {
  id = 1;
}

it('takes only what JSON gives back exactly', () => {
  const anything = fc.anything({ withBigInt: true, withDate: true, withMap: true, withSparseArray: true });
  let taken = 0;
  const check = (value) => {
    if (!isPlainData(value)) return;
    taken++;
    expect(JSON.parse(jsonOfPlainData(value)!)).toEqual(value);
  };
  fc.assert(fc.property(anything, check), { seed: 1, numRuns: 1000 });
  expect(taken).toBeGreaterThan(100);
});

it.each<[string, unknown]>([
  ['a date', new Date(0)],
  ['undefined', undefined],
  ['NaN', Number.NaN],
  ['minus zero', -0],
  ['a big integer', 1n],
  ['a function', () => {}],
  ['bytes', new Uint8Array(1)],
  ['a buffer', Buffer.alloc(1)],
  ['a set', new Set([1])],
  ['a promise', Promise.resolve()],
  ['an error', new Error('declined')],
  ['a boxed number', Object(1)],
  ['a stream', Readable.from([])],
  ['an object with a text of its own', { toString: () => 'id' }],
  ['an object with a JSON of its own', { toJSON: () => 'id' }],
])('refuses %s at any depth, also where classes may be dropped', (_what, part) => {
  expect(isPlainData({ rows: [{ part }] }, { dropsClasses: true })).toBe(false);
});

it('takes an instance only where its class may be dropped', () => {
  expect(isPlainData([new Row()])).toBe(false);
  expect(isPlainData([new Row()], { dropsClasses: true })).toBe(true);
});

it('refuses a cycle, and a value that doubles at each level', () => {
  const cycle: any = {};
  cycle.left = cycle.right = cycle;
  expect(isPlainData(cycle)).toBe(false);

  let doubling: unknown[] = [];
  for (let level = 0; level < 60; level++) doubling = [doubling, doubling];
  expect(isPlainData(doubling, {}, 100_000)).toBe(false);
});

it.each([
  ['throws', () => JSON.parse('')],
  ['rejects', () => Promise.reject(new Error('not loaded'))],
])('refuses a getter that %s, and leaves no error unhandled', (_how, get) => {
  const value = Object.defineProperties({}, { one: { get, enumerable: true }, other: { get, enumerable: true } });
  expect(isPlainData(value)).toBe(false);
});

it('refuses a text that is repeated past the limit, without writing it', () => {
  const shared = { text: 'x'.repeat(100_000) };
  expect(isPlainData(Array(9).fill(shared), {}, 1_000_000)).toBe(true);
  expect(isPlainData(Array(5000).fill(shared), {}, 1_000_000)).toBe(false);
});

it('refuses a getter that throws only when it is read again', () => {
  let reads = 0;
  const get = () => (++reads > 1 ? JSON.parse('') : 1);
  expect(isPlainData(Object.defineProperty({}, 'total', { get, enumerable: true }))).toBe(false);
});
