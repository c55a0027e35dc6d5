import { expect, it } from 'vitest';
import { urls } from '../support/stores.js';
import { runChaos } from './chaos.mjs';

for (const store of ['redis', 'postgres']) {
  it.skipIf(!urls[store])(`keeps its promise through crashes on ${store}`, { timeout: 180_000 }, async () => {
    expect((await runChaos({ store, operations: 400, seed: 1 })).violations).toEqual([]);
  });
}

it.skipIf(!urls.redis)('catches double effects when the protection is taken off', { timeout: 180_000 }, async () => {
  const { violations } = await runChaos({ store: 'redis', operations: 50, seed: 1, isProtected: false });
  expect(violations).toContainEqual(expect.stringMatching(/charge took effect \d+ times/));
  expect(violations).toContainEqual(expect.stringContaining('answers disagree'));
});
