import type { Observer, Subscriber } from 'rxjs';
import { type Answer, JSON_TYPE } from '../core/answer.js';
import type { Execution } from '../core/execution.js';
import { fromJson } from '../core/json.js';
import { takenOver } from '../core/record-journal.js';
import { IdempotencyError, messageOf } from '../errors.js';
import { logger } from '../logger.js';
import { Exchange } from './exchange.js';
import { fromSnapshot, type Shapes, toSnapshot } from './snapshot.js';

const SNAPSHOT_TYPE = 'snapshot';

/** A call whose answer is values, not bytes. The edge brings them once every interceptor has had its say. */
export abstract class ValueExchange extends Exchange {
  private replayed?: unknown[];
  private handler: 'running' | 'succeeded' | 'failed' = 'running';
  private isCutOff = false;
  private hasEmitted = false;
  private ending?: Promise<unknown>;

  get isHolding(): boolean {
    return this.execution !== undefined || this.replayed !== undefined;
  }

  persistTo(execution: Execution): Partial<Observer<unknown>> {
    this.execution = execution;
    return {
      next: () => (this.hasEmitted ||= !this.subscriber.closed),
      complete: () => {
        this.handler = 'succeeded';
        // An interceptor that takes the first value and leaves has its answer. One that left earlier has not.
        if (this.isCutOff || (this.subscriber.closed && !this.hasEmitted)) this.lose();
      },
      error: (error: unknown) => {
        this.handler = 'failed';
        this.ending ??= execution.fail(error);
      },
    };
  }

  replay(answer: Answer): void {
    this.valuesOf(answer).then(
      (values) => {
        this.replayed = values;
        for (const value of values) this.subscriber.next(value);
        this.subscriber.complete();
      },
      (error: unknown) => this.reject(error),
    );
  }

  reject(error: unknown): void {
    // The key is free before the caller hears of the failure.
    void Promise.all([this.translate(error), this.ending]).then(([translated]) => this.subscriber.error(translated));
  }

  /** Sends the caller the stored values, or these once they are stored. */
  async deliver(caller: Subscriber<unknown>, values: unknown[], failure?: { error: unknown }): Promise<void> {
    if (this.replayed) return emit(caller, this.replayed);
    if (failure || (!this.hasEmitted && this.handler === 'running')) this.abandon();
    else if (!this.ending && !(await (this.ending = this.store(values))))
      return caller.error(await this.translate(takenOver()));
    if (failure) caller.error(failure.error);
    else emit(caller, values);
  }

  protected abandon(): void {
    this.isCutOff = true;
    if (this.handler === 'succeeded') this.lose();
  }

  /** The error in the form that this transport passes on to its caller. */
  protected abstract wrap(error: IdempotencyError): unknown;

  protected async shapes(): Promise<Shapes | undefined> {
    return undefined;
  }

  private async translate(error: unknown): Promise<unknown> {
    return error instanceof IdempotencyError ? this.wrap(error) : error;
  }

  private lose(): void {
    this.ending ??= this.execution?.interrupt('an interceptor answered in place of the handler');
  }

  private async store(values: unknown[]): Promise<boolean> {
    const body = await this.shapes()
      .then((shapes) => toSnapshot(values, shapes))
      .catch((error: unknown) =>
        logger.error(`The result of ${JSON.stringify(this.route().label)} cannot be stored: ${messageOf(error)}`),
      );
    return this.execution!.complete(body ? { status: 200, type: SNAPSHOT_TYPE, headers: undefined, body } : undefined);
  }

  /** An operator's resolution is plain JSON. */
  private async valuesOf({ type, body }: Answer): Promise<unknown[]> {
    return type === JSON_TYPE
      ? [fromJson(body.toString())]
      : (fromSnapshot(body.toString(), await this.shapes()) as unknown[]);
  }
}

function emit(caller: Subscriber<unknown>, values: unknown[]): void {
  for (const value of values) caller.next(value);
  caller.complete();
}
