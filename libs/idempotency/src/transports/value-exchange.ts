import type { Observer, Subscriber } from 'rxjs';
import { type Answer, JSON_TYPE } from '../records/answer.js';
import type { Execution } from '../operations/execution.js';
import { fromJson } from '../records/json.js';
import { takenOver } from '../operations/record-journal.js';
import { IdempotencyError, messageOf } from '../errors.js';
import { logger } from '../logger.js';
import { Exchange } from './exchange.js';
import { fromSnapshot, type Lens, PLAIN, revivePlain, toSnapshot } from './snapshot.js';

const SNAPSHOT_TYPE = 'snapshot';

/** A call whose answer is values, not bytes. The edge brings them once every interceptor has had its say. */
export abstract class ValueExchange extends Exchange {
  private replayed?: unknown[];
  private held: unknown[] = [];
  private heldCharacters = 0;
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
    const text = answer.body.toString();
    const values =
      answer.type === JSON_TYPE
        ? [this.resolution(fromJson(text))]
        : fromSnapshot(text, (object, tag) => this.revive(object, tag));
    this.replayed = values as unknown[];
    emit(this.subscriber, this.replayed);
  }

  reject(error: unknown): void {
    // The key is free before the caller hears of the failure.
    void Promise.all([this.translate(error), this.ending]).then(([translated]) => this.subscriber.error(translated));
  }

  /** Keeps a value back until all are stored. A stream that outgrows the limit flows on, and cannot be replayed. */
  hold(caller: Subscriber<unknown>, value: unknown): void {
    if (this.replayed) return;
    if (this.held.push(value) > 1) this.heldCharacters += lengthOf(value);
    if (this.isOverflowing) for (const held of this.held.splice(0)) caller.next(held);
  }

  /** Sends the caller the stored values, or the held ones once they are stored. */
  async deliver(caller: Subscriber<unknown>, failure?: { error: unknown }): Promise<void> {
    if (this.replayed) return emit(caller, this.replayed);
    if (failure) {
      this.abandon();
      for (const value of this.held) caller.next(value);
      return caller.error(failure.error);
    }
    if (!this.hasEmitted && this.handler === 'running') this.abandon();
    else if (!this.ending && !(await (this.ending = this.store())))
      return caller.error(await this.translate(takenOver()));
    emit(caller, this.held);
  }

  protected abandon(): void {
    this.isCutOff = true;
    if (this.handler === 'succeeded') this.lose();
  }

  /** The error in the form that this transport passes on to its caller. */
  protected abstract wrap(error: IdempotencyError): unknown;

  protected lens(): Lens {
    return PLAIN;
  }

  protected revive(object: Record<string, unknown>, tag: unknown): unknown {
    return revivePlain(object, tag);
  }

  /** An operator's answer is plain JSON. */
  protected resolution(json: unknown): unknown {
    return json;
  }

  private async translate(error: unknown): Promise<unknown> {
    return error instanceof IdempotencyError ? this.wrap(error) : error;
  }

  private lose(): void {
    this.ending ??= this.execution?.interrupt('an interceptor answered in place of the handler');
  }

  private get isOverflowing(): boolean {
    return this.heldCharacters > this.settings.maxResponseBytes;
  }

  private async store(): Promise<boolean> {
    if (this.isOverflowing) return this.execution!.complete(undefined);
    const body = await toSnapshot(this.held, this.lens()).catch((error: unknown) =>
      logger.error(`The result of ${JSON.stringify(this.route().label)} cannot be stored: ${messageOf(error)}`),
    );
    return this.execution!.complete(body ? { status: 200, type: SNAPSHOT_TYPE, headers: undefined, body } : undefined);
  }
}

function lengthOf(value: unknown): number {
  try {
    return JSON.stringify(value)?.length ?? 1;
  } catch {
    return 1;
  }
}

function emit(caller: Subscriber<unknown>, values: unknown[]): void {
  for (const value of values) caller.next(value);
  caller.complete();
}
