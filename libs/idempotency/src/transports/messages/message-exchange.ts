import { canonical } from '../../records/canonical.js';
import type { IdempotencyError } from '../../errors.js';
import { type Handler, patternsOf } from '../../nest/handler-metadata.js';
import type { CallerSource } from '../caller.js';
import { type RouteName, routeName } from '../exchange.js';
import { ValueExchange } from '../value-exchange.js';

/** Each transport's context has its own word for where a message arrived. */
interface MessageContext extends Partial<
  Record<'getPattern' | 'getChannel' | 'getTopic' | 'getSubject', () => unknown>
> {
  user?: unknown;
}

/** One message or event for a microservice handler. */
export class MessageExchange extends ValueExchange {
  private readonly data = this.context.getArgByIndex<{ idempotencyKey?: unknown; user?: unknown } | undefined>(0);
  private readonly message = this.context.getArgByIndex<MessageContext | undefined>(1);

  /** Where it arrived, not what the handler declares: a handler can have several patterns, or a wildcard. */
  protected route(): RouteName {
    const { message } = this;
    const arrivedAt =
      message?.getPattern?.() ?? message?.getTopic?.() ?? message?.getSubject?.() ?? message?.getChannel?.();
    const pattern = arrivedAt ?? patternsOf(this.context.getHandler() as Handler)![0];
    return routeName(this.settings.name ?? `Message.${typeof pattern === 'string' ? pattern : canonical(pattern)}`);
  }

  protected prepare(): void {}

  protected suppliedKey(): unknown {
    return this.data?.idempotencyKey;
  }

  protected keyPlace(): string {
    return 'the idempotencyKey field of the payload';
  }

  protected callerSource(): CallerSource {
    return { user: this.message?.user, claimedUser: this.data?.user };
  }

  protected payload(): string {
    const { data } = this;
    return canonical(data?.idempotencyKey === undefined ? data : { ...data, idempotencyKey: undefined });
  }

  /** A microservice hides every error but an `RpcException` from its caller. */
  protected async wrap(error: IdempotencyError): Promise<unknown> {
    const { RpcException } = await import('@nestjs/microservices');
    return new RpcException({ ...(error.getResponse() as object), retryable: error.retryable });
  }
}
