import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { StoreUnavailableError } from '../errors.js';
import { Deadlines } from './deadlines.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const never = () => new Promise<never>(() => {});

function quietDeadlines() {
  const deadlines = new Deadlines(2000);
  deadlines.stopLogging();
  return deadlines;
}

it('fails each call that is late after its own time, and none that was answered', async () => {
  const deadlines = quietDeadlines();
  const failed: string[] = [];
  const watch = (name, call) => deadlines.watch(call).catch(() => failed.push(name));
  void watch('first', never());
  void watch('answered', Promise.resolve());
  await vi.advanceTimersByTimeAsync(1000);
  void watch('second', never());

  await vi.advanceTimersByTimeAsync(1000);
  expect(failed).toEqual([]);
  await vi.advanceTimersByTimeAsync(100);
  expect(failed).toEqual(['first']);
  await vi.advanceTimersByTimeAsync(1000);
  expect(failed).toEqual(['first', 'second']);
  expect(vi.getTimerCount()).toBe(0);
});

it('gives a deadline to a call that is made on hearing of a late one', async () => {
  const deadlines = quietDeadlines();
  let giveBack: Promise<unknown> | undefined;
  const onFailure = () => void (giveBack = deadlines.watch(never()).catch((error) => error));
  deadlines.watch(never(), onFailure).catch(() => {});
  await vi.advanceTimersByTimeAsync(4200);
  expect(await giveBack).toBeInstanceOf(StoreUnavailableError);
});
