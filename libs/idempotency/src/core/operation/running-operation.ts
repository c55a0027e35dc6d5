import { setImmediate } from 'node:timers/promises';
import type { HttpException } from '@nestjs/common';
import { tagOf } from '../error-tags.js';
import { isTryLater } from '../errors.js';
import type { Lease } from '../lease/lease.js';
import type { ResponseHead, WorkflowFactory, WorkflowHost, WorkflowPort } from '../ports.js';
import { isThenable } from '../promises.js';
import type { Progress } from '../record/progress.js';
import type { Settings } from '../settings/settings.js';
import type { LockService } from '../store/lock.service.js';
import { EffectLedger, UNWATCHED } from './effect-ledger.js';
import type { Jsonified } from './jsonified.js';
import { Operation, type StepOptions, type TransactionOptions } from './operation.js';
import { trafficReportsSoFar, type TrafficSource, unknownTrafficSince } from './unknown-traffic.js';
import { currentZone, emptyZone, holdZones, inZone, type Zone } from './zone.js';

/** How far the handler has come. */
type HandlerStage =
  /** Nest is running the pipes, which are in the operation's zone too. An error now leaves the key unused. */
  | 'notCalled'
  | 'called'
  /** It has failed with an error that asks for a retry. Its status may be 409, but the client has not been told no. */
  | 'saidTryLater'
  /** It has thrown `finalFailure()`, which stands whatever is in doubt. */
  | 'saidFinal';

/** The handler that Nest is about to call, and how its transport wants that done. */
export interface AwaitedCall {
  readonly handler: unknown;
  around(call: (args: unknown[]) => unknown, args: unknown[]): unknown;
}

/** The handler's side of one attempt: its zone, its effects and its steps. It knows nothing of the key's fate. */
export class RunningOperation extends Operation implements WorkflowHost {
  readonly effects: EffectLedger;
  /** The workflow is there from the first step on, or from the start if an earlier attempt has left its `progress`. */
  workflow?: WorkflowPort;
  /** Whoever waits for the answer. `run()` and recovery have nobody who could leave. */
  caller?: { hasLeft(): boolean };
  /** Unknown traffic counts against the handler from this report on. */
  trafficMark = 0;
  /**
   * The phase is apart from the handler's stage, since an operation can end at any stage. While it is `lingering`, a plain
   * handler has failed and starts no new step, but what its branches still do is watched.
   */
  private phase: 'running' | 'lingering' | 'ended' = 'running';
  private stage: HandlerStage = 'notCalled';
  private awaitedCall?: AwaitedCall;
  private readonly zone: Zone;
  /** The zones of its steps and the like. They are emptied with its own when it ends. */
  private innerZones?: Set<Zone>;
  /** Is there while it is not yet known whether the handler's answer stands. */
  private checking?: Promise<void>;
  private releaseZones?: () => void;

  constructor(
    private readonly workflows: WorkflowFactory,
    /** The store also tells one app's operations from another's. */
    readonly store: LockService,
    readonly settings: Settings,
    readonly lease: Lease | undefined,
    progress?: Progress,
  ) {
    super();
    this.effects = new EffectLedger(settings, false);
    this.zone = {
      operation: this,
      effects: this.effects,
      callSite: undefined,
      transaction: undefined,
      outer: currentZone(),
    };
    if (progress) this.openWorkflow(progress);
  }

  get db(): unknown {
    const { transaction } = this.callerZone();
    if (transaction?.isOpen) return transaction.db;
    throw new Error('operation.db is there only in an atomic handler, and inside transaction().');
  }

  get hasEnded(): boolean {
    return this.phase === 'ended';
  }

  get isHandlerCalled(): boolean {
    return this.stage !== 'notCalled';
  }

  get hasSaidTryLater(): boolean {
    return this.stage === 'saidTryLater';
  }

  get hasSaidFinal(): boolean {
    return this.stage === 'saidFinal';
  }

  /** Whether only the watchers can say that the handler may run again: it has promised nothing, and they are on. */
  get isPlain(): boolean {
    const { atomic, resumable, isEffect } = this.settings;
    return this.isHandlerCalled && !atomic && !resumable && isEffect !== false;
  }

  /** The ledger of the handler's own calls and commits, as against those of its steps. */
  get ownEffects(): EffectLedger {
    return this.effects.atomicWork ?? this.effects;
  }

  /** A source of unknown traffic that may have sent something for a plain handler. */
  get unknownTraffic(): TrafficSource | undefined {
    return this.isPlain ? unknownTrafficSince(this.trafficMark, this.settings.harmlessConnections) : undefined;
  }

  /** Whether something is under way whose end may still change the key's fate. */
  get isBusy(): boolean {
    return this.workflow?.isWorking === true || this.checking !== undefined || this.effects.isUndecided;
  }

  step<Result>(
    name: string,
    work: (key: string) => Result | PromiseLike<Result>,
    options?: StepOptions<Result>,
  ): Promise<Jsonified<Result>> {
    return this.openWorkflow().perform(
      'step',
      name,
      work,
      this.callerZone(),
      options as TransactionOptions<unknown>,
    ) as Promise<Jsonified<Result>>;
  }

  transaction<Result, Db>(
    name: string,
    work: (db: Db) => Result | PromiseLike<Result>,
    options?: TransactionOptions<Result, Db>,
  ): Promise<Jsonified<Result>> {
    return this.openWorkflow().perform(
      'transaction',
      name,
      work,
      this.callerZone(),
      options as TransactionOptions<unknown>,
    ) as Promise<Jsonified<Result>>;
  }

  callDurable(name: string, args: unknown[], body: (args: unknown[]) => unknown): Promise<unknown> {
    return this.openWorkflow().callDurable(name, args, body, this.callerZone());
  }

  async patched(name: string): Promise<boolean> {
    return this.openWorkflow().patched(name);
  }

  openWorkflow(progress: Progress = { steps: [] }): WorkflowPort {
    if (this.workflow) return this.workflow;
    this.workflow = this.workflows.open(this, progress);
    if (this.phase !== 'running') this.workflow.end();
    return this.workflow;
  }

  enter<Result>(action: () => Result): Result {
    if (!this.hasEnded) this.releaseZones ??= holdZones();
    return inZone(this.zone, action);
  }

  noteZone(zone: Zone): void {
    if (zone !== this.zone) (this.innerZones ??= new Set()).add(zone);
  }

  /** Passes the handler's end on. What interceptors do with a failure, such as reporting it, is no work of the handler. */
  passOn(action: () => void): void {
    if (this.phase === 'lingering') inZone({ ...this.zone, effects: UNWATCHED }, action);
    else action();
  }

  awaitCall(call: AwaitedCall): void {
    this.awaitedCall = call;
  }

  /** Only the first call of the awaited handler counts. The handler may go on to call itself, or another handler. */
  awaitedCallOf(handler: unknown): AwaitedCall | undefined {
    return this.awaitedCall?.handler === handler ? this.awaitedCall : undefined;
  }

  /** The handler has run without `callHandler()`, so its key must not count as unused. */
  noteBypass(): void {
    this.stage = 'called';
  }

  callHandler(handler: () => unknown, head?: ResponseHead): unknown {
    this.stage = 'called';
    this.awaitedCall = undefined;
    // A resumable handler has promised that all its effects are in steps, which have ledgers of their own.
    this.effects.isWatching = !this.settings.resumable;
    this.trafficMark = trafficReportsSoFar();
    const workflow = this.settings.atomic ? this.openWorkflow() : this.workflow;
    const result = workflow ? workflow.callHandler(handler, this.zone, head) : handler();
    return isThenable(result)
      ? Promise.resolve(result).then((value) => this.unlessRefused(value))
      : this.unlessRefused(result);
  }

  /** Undoes what an error of the handler calls for, and resolves to the error that the caller gets. */
  async conclude(error: unknown): Promise<unknown> {
    if (!this.isHandlerCalled) return error;
    // A client such as axios creates its request a few promises after it was called. That call must still be seen.
    if (this.effects.isWatching) await setImmediate();
    const { workflow } = this;
    const concluded = workflow ? await workflow.afterError(error, this.zone) : error;
    if (isTryLater(concluded)) this.stage = 'saidTryLater';
    else if (tagOf(concluded) === 'finalFailure') this.stage = 'saidFinal';
    return concluded;
  }

  /** The handler has given its answer. If that does not stand, the workflow has a refusal once this has resolved. */
  checkAnswer(): Promise<void> | undefined {
    const { workflow } = this;
    if (!workflow || this.hasEnded) return undefined;
    this.checking ??= workflow.checkAnswer()?.then(() => {
      this.checking = undefined;
    });
    return this.checking;
  }

  /** Checks an answer against the steps that have begun, and lets more follow. Returns the refusal, if there is one. */
  checkSoFar(): HttpException | undefined {
    this.workflow?.checkAnswerSoFar();
    return this.workflow?.refusal;
  }

  /** The handler is done, so later calls are not its own, and no step starts that is not in doubt. */
  close(): void {
    this.effects.isWatching = false;
    if (this.workflow) this.workflow.close();
    else this.end();
  }

  /** As `close()`, but a plain handler is watched until the operation ends, since a branch of it may still be at work. */
  closeAfterFailure(): void {
    if (!this.isPlain || this.hasEnded) return this.close();
    this.phase = 'lingering';
    this.workflow?.close();
  }

  /** Ends the operation, so that no step starts from here on. Its zones are let go once nothing is under way. */
  end(): void {
    if (this.hasEnded) return;
    this.phase = 'ended';
    this.effects.isWatching = false;
    this.workflow?.end();
    const release = (): void => {
      emptyZone(this.zone);
      this.innerZones?.forEach(emptyZone);
      this.innerZones = undefined;
      this.releaseZones?.();
    };
    if (this.isBusy) void this.idle().then(release);
    else release();
  }

  async idle(): Promise<void> {
    await this.checking;
    await this.workflow?.idle();
    await this.effects.decided();
  }

  /** A handler that has caught a step's refusal must not pass for a success. */
  private unlessRefused(result: unknown): unknown {
    const refusal = this.workflow?.refusal;
    if (refusal) throw refusal;
    return result;
  }

  /** The caller's place in this operation. The caller may be inside a nested `run()`, or in a callback that has lost its context. */
  private callerZone(): Zone {
    for (let zone = currentZone(); zone; zone = zone.outer) if (zone.operation === this) return zone;
    return this.zone;
  }
}
