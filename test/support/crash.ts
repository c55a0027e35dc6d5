import { expect, vi } from 'vitest';

/** With these options renewal stops at once, so an owner that hangs looks dead to every instance. */
export const MORTAL = { resumable: true, lease: 150, maxRunTime: 1 };

export const hang = () => new Promise<never>(() => {});

export const untilState = (service, locator, state) =>
  vi.waitFor(async () => expect((await service.inspect(locator))?.state).toBe(state), {
    timeout: 15_000,
    interval: 20,
  });
