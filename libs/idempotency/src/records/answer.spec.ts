import fc from 'fast-check';
import { expect, it } from 'vitest';
import { decodeAnswer, encodeAnswer, JSON_TYPE } from './answer.js';

it('gives back the same bytes, from text that any store can hold', () => {
  const answers = fc.record({
    status: fc.integer({ min: 200, max: 599 }),
    type: fc.oneof(fc.constantFrom(JSON_TYPE, undefined), fc.string()),
    headers: fc.option(fc.record({ location: fc.string({ unit: 'binary' }) }), { nil: undefined }),
    body: fc.oneof(
      fc.string({ unit: 'binary-ascii' }),
      fc.constant('\ud800'),
      fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    ),
  });
  fc.assert(
    fc.property(answers, fc.constantFrom(undefined, '', 'a-digest'), (answer, traits) => {
      const text = encodeAnswer(answer, traits);
      const decoded = decodeAnswer(text).answer;
      expect(decodeAnswer(text).traits).toBe(traits);
      expect(text.isWellFormed() && !text.includes('\0')).toBe(true);
      expect({ ...decoded, body: Buffer.from(decoded.body) }).toEqual({ ...answer, body: Buffer.from(answer.body) });
    }),
    { seed: 4900, numRuns: 500 },
  );
});
