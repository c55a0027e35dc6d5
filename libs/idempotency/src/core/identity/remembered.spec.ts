import { expect, it, vi } from 'vitest';
import { remembered } from './remembered.js';

it('works out the result for a text once, also a result that is falsy', () => {
  const compute = vi.fn((text) => text.startsWith('x-'));
  const isCustom = remembered(compute);
  expect(['x-user', 'host', 'x-user', 'host'].map(isCustom)).toEqual([true, false, true, false]);
  expect(compute).toHaveBeenCalledTimes(2);
});

it('keeps no long text', () => {
  const compute = vi.fn((text) => text.toUpperCase());
  const upperCase = remembered(compute);
  const long = 'a'.repeat(129);
  expect([upperCase(long), upperCase(long)]).toEqual(['A'.repeat(129), 'A'.repeat(129)]);
  expect(compute).toHaveBeenCalledTimes(2);
});

it('does not grow with the texts that clients make up', () => {
  const compute = vi.fn((text) => text.toUpperCase());
  const upperCase = remembered(compute);
  for (let count = 0; count <= 1000; count++) upperCase(`header-${count}`);
  compute.mockClear();
  expect(upperCase('header-0')).toBe('HEADER-0');
  expect(compute).toHaveBeenCalledOnce();
});
