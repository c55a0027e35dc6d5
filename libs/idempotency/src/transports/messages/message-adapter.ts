import type { ExecutionContext } from '@nestjs/common';
import type { Subscriber } from 'rxjs';
import { IdempotencyError } from '../../errors.js';
import { canonical } from '../../records/canonical.js';
import type { Settings } from '../../settings.js';
import type { Adapter, Call } from '../adapter.js';
import { fromSnapshot, PLAIN, revivePlain, toSnapshot } from '../snapshot.js';
import { type ValueCodec, ValueResponder } from '../value-responder.js';

/** Each transport's context has its own word for where a message arrived. */
interface MessageContext extends Partial<
  Record<'getPattern' | 'getChannel' | 'getTopic' | 'getSubject', () => unknown>
> {
  user?: unknown;
}

type Payload = { idempotencyKey?: unknown; user?: unknown } | undefined;

const CODEC: ValueCodec = {
  toSnapshot: (values) => toSnapshot(values, PLAIN),
  fromSnapshot: (text) => fromSnapshot(text, revivePlain) as unknown[],
  fromResolution: (json) => json,

  /** A microservice hides every error but an `RpcException` from its caller. */
  async translate(error) {
    // A stored `finalFailure()` comes back as a plain error, with what its `RpcException` held in `rpcError`.
    const { rpcError } = Object(error) as { rpcError?: string | object };
    if (!(error instanceof IdempotencyError) && rpcError === undefined) return error;
    const { RpcException } = await import('@nestjs/microservices');
    return new RpcException(
      error instanceof IdempotencyError
        ? { ...(error.getResponse() as object), retryable: error.retryable }
        : rpcError!,
    );
  },
};

/** One message or event for a microservice handler. */
export function messageAdapter(
  context: ExecutionContext,
  subscriber: Subscriber<unknown>,
  settings: Settings,
  patterns: unknown[],
): Adapter {
  const [data, message] = context.getArgs<[Payload, MessageContext | undefined]>();
  const call: Call = {
    keyPlace: 'the idempotencyKey field of the payload',
    suppliedKey: () => data?.idempotencyKey,
    caller: () => ({ user: message?.user, claimedUser: data?.user }),
    payload: () => canonical(data?.idempotencyKey === undefined ? data : { ...data, idempotencyKey: undefined }),

    /** Where it arrived, not what the handler declares: a handler can have several patterns, or a wildcard. */
    route() {
      const arrivedAt =
        message?.getPattern?.() ?? message?.getTopic?.() ?? message?.getSubject?.() ?? message?.getChannel?.();
      const pattern = arrivedAt ?? patterns[0];
      return settings.name ?? `Message.${typeof pattern === 'string' ? pattern : canonical(pattern)}`;
    },
  };
  return { call, responder: new ValueResponder(subscriber, CODEC, settings.maxResponseBytes) };
}
