import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { CommitGroup } from './commit-group.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

it('lets its members go on 10 ms after the first has joined, however late the others come', async () => {
  const group = new CommitGroup();
  const goOn = vi.fn();
  void group.join().then(goOn);
  await vi.advanceTimersByTimeAsync(9);
  void group.join().then(goOn);
  expect(goOn).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(1);
  expect(goOn).toHaveBeenCalledTimes(2);
  expect(group.hasMembers).toBe(false);
});

it('lets a full group go on at once, and leaves no timer', async () => {
  const group = new CommitGroup();
  await Promise.all(Array.from({ length: 16 }, () => group.join()));
  expect(vi.getTimerCount()).toBe(0);
});
