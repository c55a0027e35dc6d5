import type { Observer, Subscriber } from 'rxjs';
import { tagOf } from '../core/error-tags.js';
import { IdempotencyError, StoreUnavailableError } from '../core/errors.js';
import type { RunningOperation } from '../core/operation/running-operation.js';
import type { Execution } from '../core/outcome/execution.js';
import type { Answer } from '../core/record/answer.js';
import {
  AS_JSON,
  AS_PROPERTIES,
  type CaughtError,
  fromSnapshot,
  reviveJson,
  toSnapshot,
  type ValueCodec,
  ValueResponder,
} from '../values/index.js';
import type { BrokerDelivery } from './brokers/broker.js';
import type { GrpcMetadata } from './brokers/grpc.js';
import { toRpcError } from './rpc-errors.js';

/** What has come of one try at a message, whatever the app's interceptors have made of it since. */
export type TryResult =
  /** `handled`: it ended as it would have without protection, perhaps with an error of the app's own. */
  | { readonly kind: 'handled' | 'replayed' }
  | { readonly kind: 'tryLater' | 'refused'; readonly error: Error }
  | { readonly kind: 'mayResume'; readonly error: Error; readonly recordId: string };

/**
 * How far a try has come.
 * - `admitting`: the key is being read and claimed.
 * - `admitted`: the pipes run.
 * - `replayed`: a stored answer was sent, or an atomic handler's transaction had already committed.
 * - `called`: the handler has been called.
 */
type TryPhase = 'admitting' | 'admitted' | 'replayed' | 'called';

/** Answers one try at a message, and notes how far it got. */
export class MessageResponder extends ValueResponder {
  private phase: TryPhase = 'admitting';
  private recorded?: Execution;
  /** The error that the try has failed with, before it was made fit for the transport. */
  private failure?: CaughtError;

  constructor(
    subscriber: Subscriber<unknown>,
    maxBytes: number,
    metadata: GrpcMetadata | undefined,
    private readonly delivery: BrokerDelivery | undefined,
  ) {
    const codec: ValueCodec = {
      toSnapshot: (values, watch) => toSnapshot(values, metadata ? AS_PROPERTIES : AS_JSON, watch),
      fromSnapshot: (text) => fromSnapshot(text, reviveJson) as unknown[],
      // gRPC also reads the fields that are not enumerable.
      readsAsJson: !metadata,
      fromJsonAnswer: (json) => json,
      translate: (error) => {
        this.failure = { error };
        return toRpcError(error, metadata);
      },
    };
    super(subscriber, codec, maxBytes);
  }

  onAdmitted(): void {
    this.phase = 'admitted';
  }

  override replay(answer: Answer): void {
    this.phase = 'replayed';
    super.replay(answer);
  }

  override callHandler(operation: RunningOperation, handler: (args: unknown[]) => unknown, args: unknown[]): unknown {
    // The phase stays at this if the operation has the handler's result already, and does not call it.
    this.phase = 'replayed';
    const noteAndCall = (actualArgs: unknown[]): unknown => {
      this.phase = 'called';
      return handler(actualArgs);
    };
    return super.callHandler(operation, noteAndCall, args);
  }

  /** A handler that has nacked its delivery has failed. If its result were stored, the redelivery would be skipped. */
  override record(execution: Execution): Partial<Observer<unknown>> {
    this.recorded = execution;
    const observer = super.record(execution);
    const complete = (): void => {
      if (this.delivery?.isTurnedDown) void execution.report({ handler: 'threwFailure' });
      else observer.complete?.();
    };
    return { ...observer, complete };
  }

  result(): TryResult {
    if (this.failure) return this.resultOfFailure(this.failure.error);
    // A timeout of the app's has run out while the store or another attempt was being waited for.
    if (this.phase === 'admitting' && this.isAnswered())
      return { kind: 'tryLater', error: new StoreUnavailableError() };
    return { kind: this.phase === 'replayed' ? 'replayed' : 'handled' };
  }

  private resultOfFailure(thrown: unknown): TryResult {
    if (thrown instanceof IdempotencyError) return this.resultOfRefusal(thrown);
    // Before admission, the error is a stored failure or comes from an option such as `key`. No later try would differ.
    const isBeforeAdmission = this.phase === 'admitting';
    const isFinalFailure = this.recorded?.handler === 'threwFinal' || tagOf(thrown) === 'finalFailure';
    if (isBeforeAdmission || isFinalFailure) return { kind: 'refused', error: asError(thrown) };
    return { kind: 'handled' };
  }

  private resultOfRefusal(error: IdempotencyError): TryResult {
    const attempt = this.recorded?.lease.attempt;
    if (error.code === 'idempotency_outcome_unknown' && attempt?.settings.resumable) {
      return { kind: 'mayResume', error, recordId: attempt.id };
    }
    return { kind: error.retryable ? 'tryLater' : 'refused', error };
  }
}

function asError(thrown: unknown): Error {
  if (thrown instanceof Error) return thrown;
  const message = typeof thrown === 'string' ? thrown : 'What was thrown is no Error. It is in "cause".';
  return new Error(message, { cause: thrown });
}
