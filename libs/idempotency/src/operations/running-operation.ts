import { setImmediate } from 'node:timers/promises';
import { HttpException } from '@nestjs/common';
import { isObservable, lastValueFrom } from 'rxjs';
import { markOf } from '../error-marks.js';
import { InProgressError, isOutcomeUnknown, isTryLater } from '../errors.js';
import { isThenable } from '../is-thenable.js';
import type { Jsonified } from '../records/json.js';
import type { Progress } from '../records/progress.js';
import { isFinalStatus, type Settings } from '../settings.js';
import { Effects } from './effects.js';
import { Operation, type StepOptions, type TransactionOptions } from './operation.js';
import type { HandlerState } from './outcome.js';
import { currentScope, innermostRunning, inScope, type Scope } from './scope.js';
import { DurableCall } from './steps/durable-call.js';
import { History } from './steps/history.js';
import type { Journal } from './steps/journal.js';
import { StepGate } from './steps/step-gate.js';
import type { StepContext, StepRequest } from './steps/step-run.js';
import { Steps } from './steps/steps.js';
import { Undo } from './steps/undo.js';

const ISOLATION_LEVELS: unknown[] = [undefined, 'read committed', 'repeatable read', 'serializable'];

/** What an atomic handler has said of its response beside its result, such as the status. */
export interface ResponseHead {
  save(): unknown;
  restore(saved: unknown): void;
}

/** The handler's side of one attempt: its scope, its effects and its steps. It knows nothing of the key's fate. */
export class RunningOperation extends Operation implements StepContext {
  readonly effects: Effects;
  readonly history: History;
  readonly gate: StepGate;
  readonly steps: Steps;
  readonly durable: DurableCall;
  /** Pipes run in its scope too, before the handler is called. */
  isHandlerCalled = false;
  /** The handler that Nest is about to call, and how its transport wants that done. */
  awaitedCall?: { handler: unknown; around(call: (args: unknown[]) => unknown, args: unknown[]): unknown };
  private readonly undo: Undo;
  private readonly scope: Scope;

  constructor(
    readonly journal: Journal,
    readonly settings: Settings,
    progress: Progress = { steps: [] },
  ) {
    super();
    this.effects = new Effects(settings.isEffect, false);
    this.history = new History(progress.steps);
    this.gate = new StepGate(journal);
    this.steps = new Steps(this, progress.steps);
    this.undo = new Undo(this, this.steps, progress);
    this.durable = new DurableCall(this, this.steps, this.undo, progress);
    this.scope = { operation: this, effects: this.effects, steps: [], outer: currentScope() };
  }

  get db(): unknown {
    const { transaction } = this.callerScope();
    if (transaction?.isOpen) return transaction.db;
    throw new Error('operation.db is there only in an atomic handler, and inside transaction().');
  }

  get hasEnded(): boolean {
    return this.gate.hasEnded;
  }

  get isDurable(): boolean {
    return this.durable.method !== undefined;
  }

  get isBusy(): boolean {
    return this.steps.isBusy || this.effects.isConnecting;
  }

  /** The error that the caller gets, whatever the handler answers. */
  get refusal(): HttpException | undefined {
    return this.gate.refusal ?? (this.undo.phase === 'due' ? new InProgressError() : undefined);
  }

  step<Result>(
    name: string,
    work: (key: string) => Result | PromiseLike<Result>,
    options?: StepOptions<Result>,
  ): Promise<Jsonified<Result>> {
    return this.perform('step', name, work, options);
  }

  transaction<Result, Db>(
    name: string,
    work: (db: Db) => Result | PromiseLike<Result>,
    options?: TransactionOptions<Result>,
  ): Promise<Jsonified<Result>> {
    return this.perform('transaction', name, work, options);
  }

  callDurable(name: string, args: unknown[], body: (args: unknown[]) => unknown): Promise<unknown> {
    return this.durable.call(name, args, body, this.callerScope(), (error) => this.isFinal(error));
  }

  enter<Result>(action: () => Result): Result {
    return inScope(this.scope, action);
  }

  callHandler(handler: () => unknown, head?: ResponseHead): unknown {
    this.isHandlerCalled = true;
    this.awaitedCall = undefined;
    this.effects.isWatching = !this.settings.resumable;
    // An earlier attempt has undone everything, and only its failure is left to store.
    if (this.undo.phase === 'due' && !this.undo.couldUndo && !this.isDurable) throw this.gate.finalFailure!.error;
    const result = this.settings.atomic ? this.callAtomically(handler, head) : handler();
    return isThenable(result)
      ? Promise.resolve(result).then((value) => this.unlessRefused(value))
      : this.unlessRefused(result);
  }

  /** Undoes what an error of the handler calls for, and resolves to the error that the caller gets. */
  async conclude(error: unknown): Promise<unknown> {
    if (!this.isHandlerCalled) return error;
    // A client such as axios creates its request a few promises after it was called. That call must still be seen.
    if (this.effects.isWatching) await setImmediate();
    return this.undo.after(error, this.isFinal(error), this.scope);
  }

  /** What an error says about the handler. `hasFilters` is for HTTP, where any error can become a stored response. */
  stateAfter(error: unknown, hasFilters: boolean): HandlerState {
    if (!this.isHandlerCalled) return 'notCalled';
    if (markOf(error) === 'finalFailure' || this.isRecordedFailure(error)) return 'threwFinal';
    if (markOf(error) === 'safeToRetry') return 'threwSafe';
    if (isOutcomeUnknown(error)) return 'threwUnknown';
    if (!hasFilters) return 'threwFailure';
    if (this.isFinal(error)) return 'threwFinal';
    // Another service's 409, thrown from a step, is not our answer. Nor is one that would leave steps not undone.
    const cannotBeFinal =
      error instanceof HttpException || isTryLater(error) || this.steps.threw(error) || this.undo.couldUndo;
    return cannotBeFinal ? 'threwFailure' : 'threwUnjudged';
  }

  /** No step starts from here on, and later calls are not the handler's. */
  end(): void {
    this.gate.hasEnded = true;
    this.effects.isWatching = false;
    this.steps.earlierPath.dropHeld();
    // A job that schedules its successor would otherwise keep all earlier ones in memory.
    this.scope.outer = innermostRunning(this.scope.outer);
  }

  async idle(): Promise<void> {
    await this.steps.settled();
    await this.effects.connected();
  }

  private isFinal(error: unknown): boolean {
    if (this.isRecordedFailure(error)) return true;
    if (markOf(error)) return markOf(error) === 'finalFailure';
    if (!(error instanceof HttpException) || isTryLater(error) || isOutcomeUnknown(error)) return false;
    return isFinalStatus(this.settings, error.getStatus());
  }

  private isRecordedFailure(error: unknown): boolean {
    return [this.gate.finalFailure, this.durable.failure].some((failure) => failure && failure.error === error);
  }

  private unlessRefused(result: unknown): unknown {
    const { refusal } = this;
    if (refusal) throw refusal;
    return result;
  }

  private async callAtomically(handler: () => unknown, head: ResponseHead | undefined): Promise<unknown> {
    let own: { result: unknown } | undefined;
    const work = async (): Promise<unknown> => {
      const returned = await handler();
      own = { result: isObservable(returned) ? await lastValueFrom(returned, { defaultValue: undefined }) : returned };
      return { ...own, head: head?.save() };
    };
    const stored = (await this.perform('atomic', 'atomic', work)) as { result?: unknown; head?: unknown };
    if (!own && stored.head) head?.restore(stored.head);
    return (own ?? stored).result;
  }

  private async perform<Result>(
    kind: StepRequest['kind'],
    name: string,
    work: StepRequest['work'],
    options: TransactionOptions<Result> = {},
  ): Promise<Jsonified<Result>> {
    const { undo, isolation } = options;
    const { store } = this.journal;
    const scope = this.callerScope();
    if (typeof name !== 'string' || name === '' || typeof work !== 'function')
      throw new TypeError('A step needs a name and a function.');
    if (undo !== undefined && typeof undo !== 'function')
      throw new TypeError('The "undo" option of a step must be a function.');
    if (!ISOLATION_LEVELS.includes(isolation))
      throw new TypeError(`The "isolation" option must be one of: ${ISOLATION_LEVELS.slice(1).join(', ')}.`);
    if (kind !== 'step' && !store.transaction)
      throw new Error(`A transaction needs PostgresLockService, and the store is ${store.constructor.name}.`);
    if (scope.transaction?.isOpen || store.isInTransaction?.()) {
      throw new Error(
        `Step ${JSON.stringify(name)} cannot start inside an open transaction: it would stay finished if that rolled back. Call it outside.`,
      );
    }
    if (undo && this.durable.isCalled && !scope.isInMethod)
      throw new Error(`Step ${JSON.stringify(name)} cannot have an undo outside the operation's durable method.`);
    if (undo && scope.isInUndo) throw new Error(`Step ${JSON.stringify(name)} cannot have an undo inside an undo.`);
    if (undo) this.undo.offer(name, undo);
    return (await this.steps.perform({
      kind,
      name,
      work,
      scope,
      isolation,
      hasUndo: undo && true,
      isAfterMethodFailure: (this.durable.isStuck && !scope.isInMethod) || undefined,
    })) as Jsonified<Result>;
  }

  /** The caller's place in this operation. It may be inside a nested `run()`, or in a callback that has lost its context. */
  private callerScope(): Scope {
    for (let scope = currentScope(); scope; scope = scope.outer) if (scope.operation === this) return scope;
    return this.scope;
  }
}
