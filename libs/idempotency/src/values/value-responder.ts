import { isObservable, Observable, type Observer, type Subscriber, takeUntil } from 'rxjs';
import { messageOf } from '../core/errors.js';
import { logger } from '../core/logger.js';
import type { RunningOperation } from '../core/operation/running-operation.js';
import type { Execution } from '../core/outcome/execution.js';
import type { Settlement } from '../core/outcome/last-write.js';
import { isThenable } from '../core/promises.js';
import { type Answer, exceeds, JSON_TYPE, jsonAnswer } from '../core/record/answer.js';
import type { Responder } from '../core/transport/adapter.js';
import { fromJson } from './json.js';
import { unlessItThrows } from './objects.js';
import { jsonOfPlainData } from './plain-data.js';
import { ChangeWatch } from './snapshot/change-watch.js';

const SNAPSHOT_TYPE = 'snapshot';

/** An error in a wrapper, because `undefined` can be thrown too. */
export interface CaughtError {
  readonly error: unknown;
}

/** What differs between the transports whose answer is values, not bytes. */
export interface ValueCodec {
  toSnapshot(values: unknown[], watch: ChangeWatch): Promise<string>;
  fromSnapshot(text: string): unknown[];
  /** Set if the transport reads no more of plain data than JSON does, so that such a result needs no snapshot. */
  readonly readsAsJson?: boolean;
  /** An operator's answer is plain JSON, and so is that of a transport which `readsAsJson`. */
  fromJsonAnswer(json: unknown): unknown;
  /** An atomic handler that has committed is not called again, and its result comes back as a step's does. */
  fromCommitted?(result: unknown): unknown;
  /** Any error, in the form in which the transport passes it on to its caller. It may be a promise of that. */
  translate(error: unknown): unknown;
  /** Whether the caller has hung up, where the transport shows that in another way than by unsubscribing. */
  hasLeft?(): boolean;
}

/**
 * The responder of GraphQL and of messages. It works at both ends of the app's interceptors. At the inner end,
 * `subscriber` gets the handler's values or a replay. At the outer end, `sendValue()` and `sendEnd()` get what the
 * interceptors have made of those, and hold that back from the `caller` until it is stored.
 */
export class ValueResponder implements Responder {
  /** Set once this attempt owns a key. A replay, and a call with no key, have none. */
  private execution?: Execution;
  private replayed?: unknown[];
  private held: unknown[] = [];
  private heldCharacters = 0;
  /** Whether a value of the handler has reached the interceptors. */
  private hasEmitted = false;
  /** Resolves once the store knows of the handler's error. */
  private errorSettlement?: Settlement;

  constructor(
    private readonly subscriber: Subscriber<unknown>,
    private readonly codec: ValueCodec,
    private readonly maxBytes: number,
  ) {}

  isAnswered(): boolean {
    return this.subscriber.closed;
  }

  hasLeft(): boolean {
    return this.isAnswered() || this.codec.hasLeft?.() === true;
  }

  record(execution: Execution): Partial<Observer<unknown>> {
    this.execution = execution;
    return {
      next: () => {
        if (!this.subscriber.closed) this.hasEmitted = true;
      },
      complete: () => {
        // An interceptor that takes the first value and leaves has its answer. One that left earlier has made its own.
        const hasLeftEarly = this.subscriber.closed && !this.hasEmitted;
        void execution.report({ handler: 'returned', response: hasLeftEarly ? 'foreign' : undefined });
      },
      error: (error: unknown) => {
        this.errorSettlement = execution.reportError(error);
      },
    };
  }

  callHandler(operation: RunningOperation, handler: (args: unknown[]) => unknown, args: unknown[]): unknown {
    // An atomic handler whose transaction has committed is not called again. Its stored result takes its place.
    let isCalled = false;
    const result = operation.callHandler(() => {
      isCalled = true;
      return handler(args);
    });
    const passOn = (value: unknown): unknown => {
      if (isCalled) return this.untilUnwanted(keepInside(operation, value));
      return this.codec.fromCommitted?.(value) ?? value;
    };
    return isThenable(result) ? result.then(passOn) : passOn(result);
  }

  forward(value: unknown): void {
    this.subscriber.next(value);
  }

  /**
   * The stored values have the interceptors' changes already. So the interceptors get a copy of their own, or a change
   * that they make in place would be made twice.
   */
  replay(answer: Answer): void {
    this.replayed = this.valuesOf(answer);
    emit(this.subscriber, this.valuesOf(answer));
  }

  fail(error: unknown): void {
    // The key is settled before the caller hears of the failure.
    void Promise.resolve(this.errorSettlement)
      .then((refusal) => this.codec.translate(refusal ?? error))
      .then((translated) => this.subscriber.error(translated));
  }

  abandon(): void {
    void this.execution?.report({ response: 'retried' });
  }

  /** A stream that outgrows the limit flows on, and cannot be replayed. */
  sendValue(caller: Subscriber<unknown>, value: unknown): void {
    if (this.replayed) return;
    if (!this.execution) return caller.next(value);
    this.held.push(value);
    // Most handlers have one value, which is spared being measured here. Its stored form is checked against the limit.
    if (this.held.length > 1) this.heldCharacters += lengthOf(value);
    if (!this.hasOutgrownLimit) return;
    for (const held of this.held.splice(0)) caller.next(held);
  }

  sendEnd(caller: Subscriber<unknown>, failure?: CaughtError): void {
    const { execution } = this;
    if (this.replayed) {
      emit(caller, this.replayed);
    } else if (execution && !failure && this.awaitsHandlersAnswer(execution)) {
      void this.storeAndSend(execution, caller);
    } else {
      void execution?.report({ response: 'foreign' });
      emit(caller, this.held, failure);
    }
  }

  private get hasOutgrownLimit(): boolean {
    return this.heldCharacters > this.maxBytes;
  }

  /** Whether the held values stem from the handler. An interceptor's fallback must not be stored as its answer. */
  private awaitsHandlersAnswer({ handler, response }: Execution): boolean {
    if (response !== 'pending') return false;
    return handler === 'returned' || (handler === 'running' && this.hasEmitted);
  }

  private valuesOf({ type, body }: Answer): unknown[] {
    const text = body.toString();
    return type === JSON_TYPE ? [this.codec.fromJsonAnswer(fromJson(text))] : this.codec.fromSnapshot(text);
  }

  /** With no key nothing is stored, so a stream ends when its caller leaves, and the operation ends with it. */
  private untilUnwanted(result: unknown): unknown {
    if (this.execution || !isObservable(result)) return result;
    const callerLeaves = new Observable<void>((signal) => this.subscriber.add(() => signal.next()));
    return result.pipe(takeUntil(callerLeaves));
  }

  private async storeAndSend(execution: Execution, caller: Subscriber<unknown>): Promise<void> {
    // An interceptor's `finalize()` has yet to run, and the first caller sees what it does to the values. A whole
    // iteration of the event loop would be too long to wait: a rejected promise in the result would count as unhandled.
    await Promise.resolve();
    const watch = new ChangeWatch();
    const answer = this.hasOutgrownLimit ? undefined : (this.plainAnswer() ?? (await this.snapshot(execution, watch)));
    const refusal = await execution.report({ response: 'final', completion: { answer } });
    if (refusal) caller.error(await this.codec.translate(refusal));
    else emit(caller, this.firstAnswer(answer, watch));
  }

  /**
   * The first caller gets the handler's own objects, with all that their classes can do. If a change that nobody
   * awaited has reached them while the store was writing, it gets what a retry will get instead.
   */
  private firstAnswer(stored: Answer | undefined, watch: ChangeWatch): unknown[] {
    if (!stored || !this.hasChanged(stored, watch)) return this.held;
    const canBeReplayed = Buffer.byteLength(stored.body) <= this.maxBytes;
    if (!canBeReplayed) return this.held;
    return unlessItThrows(() => this.valuesOf(stored)) ?? this.held;
  }

  private async snapshot({ lease }: Execution, watch: ChangeWatch): Promise<Answer | undefined> {
    try {
      const body = await this.codec.toSnapshot(this.held, watch);
      return { status: 200, type: SNAPSHOT_TYPE, headers: undefined, body };
    } catch (error) {
      logger.error(`The result for ${lease.attempt.toString()} cannot be stored: ${messageOf(error)}`);
      return undefined;
    }
  }

  /** A result that is too large as JSON may yet fit as a snapshot, which writes a shared object once. */
  private plainAnswer(): Answer | undefined {
    if (!this.codec.readsAsJson || this.held.length !== 1) return undefined;
    const json = jsonOfPlainData(this.held[0], { dropsClasses: true }, this.maxBytes);
    return json === undefined || exceeds(json, this.maxBytes) ? undefined : jsonAnswer(json);
  }

  /** The transport will write plain data as JSON too, getters and all, so any difference there would reach the caller. */
  private hasChanged(stored: Answer, watch: ChangeWatch): boolean {
    if (stored.type === JSON_TYPE) return unlessItThrows(() => JSON.stringify(this.held[0])) !== stored.body;
    return unlessItThrows(() => watch.hasChanged()) === true;
  }
}

/** An Observable does its work when it is subscribed to, which Nest 10 and 11 do outside the operation. */
function keepInside(operation: RunningOperation, result: unknown): unknown {
  if (!isObservable(result)) return result;
  return new Observable((subscriber) => operation.enter(() => result.subscribe(subscriber)));
}

function lengthOf(value: unknown): number {
  try {
    return JSON.stringify(value)?.length ?? 1;
  } catch {
    return 1;
  }
}

function emit(caller: Subscriber<unknown>, values: unknown[], failure?: CaughtError): void {
  for (const value of values) caller.next(value);
  if (failure) caller.error(failure.error);
  else caller.complete();
}
