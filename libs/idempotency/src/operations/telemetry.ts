import { channel } from 'node:diagnostics_channel';
import { performance } from 'node:perf_hooks';
import type { Attempt } from './attempt.js';

/** The `node:diagnostics_channel` on which every `IdempotencyEvent` is published. */
export const IDEMPOTENCY_CHANNEL = 'nestjs-idempotent';

export type IdempotencyOutcome =
  'executed' | 'replayed' | 'waited' | 'conflict' | 'mismatch' | 'unknown' | 'unavailable' | 'store_error';

export interface IdempotencyEvent {
  readonly outcome: IdempotencyOutcome;
  readonly route: string;
  /** Milliseconds from the claim to the outcome. */
  readonly duration: number;
}

const events = channel(IDEMPOTENCY_CHANNEL);

export function publish(outcome: IdempotencyOutcome, { route, startedAt }: Attempt): void {
  if (!events.hasSubscribers) return;
  events.publish({ outcome, route, duration: performance.now() - startedAt } satisfies IdempotencyEvent);
}
