import { setTimeout as sleep } from 'node:timers/promises';
import type { Delivery, Ending } from './brokers/broker.js';
import type { TryResult } from './message-responder.js';
import type { Microservices } from './microservices.js';

/** One event for one handler. */
export interface Event {
  /** Nothing where the broker has forgotten the event. */
  readonly delivery: Delivery | undefined;
  tryOnce(): Promise<TryResult>;
  /** Logs the event, and hands it to `onRefused`. */
  refuse(error: Error, why: string): Promise<void>;
}

/** Tries an event until it is handled, is back with its broker, or has been handed over. */
export async function consumeEvent(event: Event, { waitingEvents, unknownOutcomes }: Microservices): Promise<Ending> {
  const { delivery } = event;
  const wait = waitingEvents.begin();
  const end = (ending: Ending, error?: Error): Ending => {
    wait.end();
    delivery?.end(ending, error);
    return ending;
  };

  for (;;) {
    const result = await event.tryOnce();
    if (!('error' in result)) return end(result.kind === 'replayed' ? 'answered' : 'handled');

    const { error } = result;
    if (result.kind === 'refused' || (result.kind === 'mayResume' && !unknownOutcomes.allowsRetry(result.recordId))) {
      await event.refuse(error, 'is refused for good');
      return end('refused');
    }

    if (delivery?.canRedeliver) await sleep(delivery.pause);
    // The app may have acked it during the pause.
    if (delivery?.canRedeliver) return end('postponed', error);

    const obstacle = await wait.next();
    if (obstacle) {
      await event.refuse(error, `is given up, because ${obstacle}`);
      return end('postponed', error);
    }
  }
}
