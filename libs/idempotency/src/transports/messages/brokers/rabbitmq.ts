import { AsyncLocalStorage } from 'node:async_hooks';
import { messageOf } from '../../../errors.js';
import { logger } from '../../../logger.js';
import { type AmqpChannel, type AmqpMessage, ChannelGuard, type Settlement } from '../../../patches/amqp-channel.js';
import type { Broker, Delivery, Ending } from './broker.js';

/** Without it, a delivery would go round between the broker and the consumer as fast as they can send it. */
const REQUEUE_PAUSE = 1000;

/** Where the handlers of one delivery end differently, the first of these counts. */
const SETTLEMENTS: readonly [Ending, Settlement][] = [
  ['postponed', 'requeue'],
  ['refused', 'reject'],
  ['answered', 'ack'],
];

interface RmqContext {
  getMessage(): object;
  getChannelRef(): unknown;
}

const deliveries = new WeakMap<object, HandAckedDelivery>();
/** Tells which of several handlers has nacked their delivery. */
const runningPart = new AsyncLocalStorage<HandlerPart>();

/** A delivery that the app acks by hand. Once all its handlers have ended, it is settled if none of them did that. */
class HandAckedDelivery {
  readonly parts: HandlerPart[] = [];
  private nest: 'running' | 'succeeded' | 'failed' = 'running';
  private readonly message: AmqpMessage;
  private readonly channel: AmqpChannel;
  private readonly guard: ChannelGuard;

  constructor(
    context: RmqContext,
    /** Whether the event has several handlers, protected or not. */
    readonly isShared: boolean,
  ) {
    this.message = context.getMessage() as AmqpMessage;
    this.channel = context.getChannelRef() as AmqpChannel;
    this.guard = ChannelGuard.of(this.channel);
    this.guard.watch(this.message, (settlement) => {
      const part = isShared ? runningPart.getStore() : this.parts[0];
      if (settlement !== 'ack' && part?.delivery === this) part.isTurnedDown = true;
    });
  }

  get isSettled(): boolean {
    return this.guard.isSettled(this.message);
  }

  get isRequeued(): boolean {
    return this.guard.isRequeued(this.message);
  }

  /** Nest has been through all handlers and their filters. */
  leaveNest(hasFailed: boolean): void {
    this.nest = hasFailed ? 'failed' : 'succeeded';
    this.settleIfEnded();
  }

  settleIfEnded(): void {
    const endings = this.parts.map((part) => part.ending);
    if (this.nest === 'running' || endings.includes(undefined) || this.isSettled) return;
    const settlement = SETTLEMENTS.find(([ending]) => endings.includes(ending))?.[1];
    // An ack for one handler's duplicate would hide that another has failed.
    if (settlement === 'ack' && this.isShared && this.nest === 'failed') this.send('reject');
    else if (settlement) this.send(settlement);
  }

  private send(settlement: Settlement): void {
    try {
      if (settlement === 'ack') this.channel.ack(this.message);
      else this.channel.nack(this.message, false, settlement === 'requeue');
    } catch (error) {
      logger.warn(`RabbitMQ will deliver a message again, because its channel has closed: ${messageOf(error)}`);
    }
  }
}

class HandlerPart implements Delivery {
  readonly pause = REQUEUE_PAUSE;
  isTurnedDown = false;
  ending?: Ending;

  constructor(readonly delivery: HandAckedDelivery) {
    delivery.parts.push(this);
  }

  /** Another handler of a shared delivery may still ack it, and one that is not protected would run again. */
  get canRedeliver(): boolean {
    const { isRequeued, isShared, isSettled } = this.delivery;
    return isRequeued || (!isShared && !isSettled);
  }

  run(action: () => void): void {
    this.isTurnedDown = false;
    if (this.delivery.isShared) runningPart.run(this, action);
    else action();
  }

  end(ending: Ending): void {
    this.ending = ending;
    this.delivery.settleIfEnded();
  }
}

/** Begins to follow a delivery that the app acks by hand. Returns what is called once Nest is done with it. */
export function followDelivery(context: RmqContext, isShared: boolean): (hasFailed: boolean) => void {
  const delivery = new HandAckedDelivery(context, isShared);
  deliveries.set(context, delivery);
  return (hasFailed) => delivery.leaveNest(hasFailed);
}

export const RABBITMQ: Broker<RmqContext> = {
  marks: ['getChannelRef', 'getMessage'],

  headers: (context) => (context.getMessage() as AmqpMessage).properties?.headers,

  async stopIntake(context) {
    await (context.getChannelRef() as AmqpChannel).cancel((context.getMessage() as AmqpMessage).fields.consumerTag);
  },

  delivery(context) {
    const delivery = deliveries.get(context);
    return delivery && new HandlerPart(delivery);
  },
};
