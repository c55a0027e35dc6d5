import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { WaitingEvents } from './waiting-events.js';

vi.mock('node:perf_hooks', () => ({ performance: { now: () => Date.now() } }));
beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

it('gives an event up after five minutes, with no pause longer than five seconds', async () => {
  const wait = new WaitingEvents().begin();
  const startedAt = Date.now();
  let obstacle: string | undefined;
  while (!obstacle) {
    const [before, next] = [Date.now(), wait.next()];
    await vi.runAllTimersAsync();
    obstacle = await next;
    expect(Date.now() - before).toBeLessThanOrEqual(5000);
  }
  expect(obstacle).toBe('it has waited for too long');
  expect(Date.now() - startedAt).toBeGreaterThanOrEqual(300_000);
  expect(Date.now() - startedAt).toBeLessThanOrEqual(305_000);
});

it('holds 10,000 events, and has room again when one has ended', async () => {
  vi.useRealTimers();
  const events = new WaitingEvents();
  const waits = Array.from({ length: 10_000 }, () => events.begin());
  for (const wait of waits) void wait.next();
  expect(await events.begin().next()).toBe('too many events are waiting');
  const kept = waits[0]!.next();
  waits[1]!.end();
  const admitted = events.begin().next();
  expect([await kept, await admitted]).toEqual([undefined, undefined]);
});

it('gives an event one last try at once when the app closes', async () => {
  const events = new WaitingEvents();
  const wait = events.begin();
  const paused = wait.next();
  const closed = events.close();
  expect([await paused, await wait.next()]).toEqual([undefined, 'the app is closing']);
  wait.end();
  await closed;
});
