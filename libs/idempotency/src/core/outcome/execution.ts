import { performance } from 'node:perf_hooks';
import { setImmediate } from 'node:timers/promises';
import { HttpException } from '@nestjs/common';
import { OutcomeUnknownError, StoreUnavailableError, takenOver } from '../errors.js';
import type { Holder, Lease } from '../lease/lease.js';
import type { Action } from '../operation/effect-ledger.js';
import { RunningOperation } from '../operation/running-operation.js';
import type { Ports } from '../ports.js';
import { ignoreError } from '../promises.js';
import type { Progress } from '../record/progress.js';
import type { Completion } from '../record/record.js';
import { isFinalByDefault } from '../settings/settings.js';
import { publish } from '../telemetry.js';
import { announceHold, warnOfDoubt } from './announcements.js';
import { CauseLog, type EarlierHold } from './cause.js';
import { isFinalFailure, stateAfter } from './handler-state.js';
import { endWithoutAnswer, type Settlement, storeAnswer, type StoredEnding } from './last-write.js';
import {
  type Facts,
  type HandlerState,
  type LastWrite,
  lastWriteFor,
  type OutcomeRule,
  outcomeRuleFor,
  type ResponseState,
} from './outcome.js';
import { untilAnswered, untilAtRest, withinMaxDelay } from './rest.js';

/** What a transport has seen of the handler, of its response, or of both. */
export interface Report {
  handler?: HandlerState;
  response?: ResponseState;
  completion?: Completion;
  /** The caller is about to be told no, as by a final 4xx, and may take that as leave to try again with a new key. */
  isRefusal?: boolean;
}

/** A response on its way to the caller, where the transport can follow it. */
export interface Delivery {
  /** Whether it will never be sent. */
  isStranded(): boolean;
  /** Called when the outcome is decided. */
  onSettle(): void;
}

/** An attempt that holds its record. It collects the facts, asks the tables in outcome.ts, and does what they say. */
export class Execution implements Holder {
  /**
   * - `overdue`: the lease is left to run out and the outcome is reported as unknown, but an answer still counts.
   * - `released`: the lease has ended with no answer, be the key free or held. An operator's release is something else.
   */
  phase: 'running' | 'overdue' | 'stored' | 'released' = 'running';
  handler: HandlerState = 'running';
  response: ResponseState = 'pending';
  readonly operation: RunningOperation;
  delivery?: Delivery;
  private readonly startedAt = performance.now();
  private completion: Completion = {};
  private settlement?: Settlement;
  private isInBackground = false;
  private causeLog?: CauseLog;
  /** How far the handler's own refusal has come. It is `ripe` once the calls under way have had their time. */
  private ownRefusal: 'none' | 'made' | 'ripe' = 'none';
  private ripening?: Settlement;
  /** Is there from a plain handler's failure on. The failure goes to the caller once `delay` has resolved. */
  private rest?: { isOver: boolean; readonly over: Promise<unknown>; readonly delay: Settlement };

  constructor(
    readonly lease: Lease,
    private readonly ports: Ports,
    /** What an earlier attempt has left. */
    progress?: Progress,
    private readonly earlierHold?: EarlierHold,
  ) {
    const { records, attempt } = lease;
    this.operation = new RunningOperation(ports.workflows, records.store, attempt.settings, lease, progress);
    lease.holder = this;
  }

  get isSettled(): boolean {
    return this.phase === 'stored' || this.phase === 'released';
  }

  /** Whether the attempt, or an earlier one, may have changed something. */
  get mayHaveLeftSomething(): boolean {
    const { hasEffect, hasUnknownTraffic, hasProgress } = this.facts();
    return !this.isSettled || this.handler === 'threwUnknown' || hasEffect || hasUnknownTraffic || hasProgress;
  }

  /** Takes the facts that a transport has seen. Returns a settlement once the caller's response is decided. */
  report({ handler, response, completion = {}, isRefusal }: Report): Settlement | undefined {
    if (handler) this.noteHandler(handler);
    const checking = response === 'final' && this.isAnswerUnchecked ? this.operation.checkAnswer() : undefined;
    if (checking) return checking.then(() => this.report({ response, completion, isRefusal }));
    if (response) this.noteResponse(response, completion);
    if (isRefusal) this.noteRefusal();
    // A handler that sends its failure by hand mostly returns next. Only then can the failure wait for the key.
    const isFailingByHand = response === 'failure' && this.handler === 'running' && this.operation.isPlain;
    return isFailingByHand ? setImmediate().then(() => this.decide()) : this.decide();
  }

  /** Reports an error outside HTTP, where no response is made of it: a final one is the answer itself. */
  async reportError(error: unknown): Settlement {
    const handler = stateAfter(error, this.operation, false);
    if (handler === 'threwFinal')
      return this.report({
        handler,
        response: 'final',
        isRefusal: true,
        completion: { error: this.ports.errors.store(error, this.operation.settings.classes) },
      });
    // A 4xx is not stored here, but it tells the caller no all the same.
    const replacement = await this.report({ handler, isRefusal: isFinalFailure(error, this.operation.settings) });
    return replacement ?? this.noteStatus(error instanceof HttpException ? error.getStatus() : 500);
  }

  /**
   * The client is about to get this status. If that tells it no, recovery must not go against it, so the store has to
   * know first. Where it does not, this resolves to the error that goes out in place of the no.
   */
  async noteStatus(status: number): Settlement {
    const { workflow, settings, hasSaidTryLater } = this.operation;
    // A handler that is still running may yet call its durable method.
    const mayRecover = this.isSettled ? workflow?.isDurable : settings.resumable;
    const isNoByStatus = isFinalByDefault(status) && !(status === 409 && hasSaidTryLater);
    const isNoByApp = this.handler === 'threwSafe' && !workflow?.refusal;
    if (!(isNoByStatus || isNoByApp) || this.phase === 'stored' || !mayRecover) return undefined;

    const mark = await this.lease.mark('toldNo');
    if (mark === 'saved') return undefined;
    return mark === 'late' ? new StoreUnavailableError() : takenOver();
  }

  /** Whether recovery will go on with an operation whose caller gets a failure now. */
  get isPending(): boolean {
    const { workflow } = this.operation;
    if (!workflow || this.phase === 'stored') return false;
    return this.ports.recovery?.willTryAgain(this.lease, workflow) === true;
  }

  /** With no caller to answer, it waits for running steps. Resolves to an error if another attempt has the record. */
  async reportInBackground(report: Report): Settlement {
    this.isInBackground = true;
    this.operation.close();
    await this.operation.idle();
    return this.report(report);
  }

  checkOverdue(now: number): boolean {
    const { attempt } = this.lease;
    const isLate = now - this.startedAt >= attempt.settings.maxRunTime;
    const effect = this.operation.effects.first;
    if (!isLate && !this.isStranded) {
      if (effect) this.causes.noteSoFar(effect);
      return false;
    }
    const reason = isLate ? 'it ran for longer than "maxRunTime"' : 'its response was never sent';
    if (!this.facts().isAllOrNothing) {
      this.causes.hold(reason, effect);
      // No further write may come. A lease that has run out is left so, since a write would renew it.
      if (this.lease.isSurelyHeld) this.lease.flush().catch(ignoreError);
    }
    this.phase = 'overdue';
    if (this.rest) void this.rest.over.then(() => this.operation.end());
    else if (this.handler !== 'running') this.operation.end();
    return true;
  }

  /** Only the first report of the handler's end counts. */
  private noteHandler(handler: HandlerState): void {
    if (this.handler !== 'running') return;
    this.handler = handler;
    if (handler !== 'returned') this.operation.closeAfterFailure();
    // Over HTTP a handler may return first and answer later, so its delivery says when to check.
    else if (!this.delivery) void this.operation.checkAnswer();
  }

  /** Only the first report of the response counts, except that a handler can still break a foreign one. */
  private noteResponse(response: ResponseState, completion: Completion): void {
    const isNews = this.response === 'pending' || (this.response === 'foreign' && response === 'broken');
    if (!isNews || this.isSettled) return;
    this.completion = completion;
    if (response === 'final' && this.replacement) this.response = 'refused';
    else if (response === 'failure' && this.handler === 'running') this.response = 'earlyFailure';
    else this.response = response;
  }

  /** With `finalFailure()` and `safeToRetry()` the app has said itself what its error means. */
  private noteRefusal(): void {
    const isAppsOwnWord = this.operation.hasSaidFinal || this.handler === 'threwSafe';
    if (this.ownRefusal === 'none' && !isAppsOwnWord) this.ownRefusal = 'made';
  }

  private decide(): Settlement | undefined {
    // A slow filter may make a refusal of a failure whose key is settled already.
    if (this.isSettled) return this.phase === 'released' ? this.unlessInDoubt(this.settlement!) : this.settlement;
    const facts = this.facts();
    const rule = outcomeRuleFor(facts);
    if (rule.when === 'isRefusalEarly') return this.awaitReplies();
    if (rule.when === 'isStirring') return this.awaitRest();
    if (rule.when === 'isBusy') void this.operation.idle().then(() => this.decide());
    if (rule.outcome === 'wait') return this.replacement && Promise.resolve(this.replacement);

    // An attempt that is overdue has been reported already.
    if (this.phase === 'running') this.announce(rule);
    this.phase = rule.outcome === 'store' ? 'stored' : 'released';
    this.operation.end();
    this.settlement = this.write(lastWriteFor(rule.outcome, facts), facts);
    if (rule.when === 'isRefusalInDoubt') this.settlement = this.settlement.then(() => new OutcomeUnknownError());
    this.delivery?.onSettle();
    return this.settlement;
  }

  private awaitReplies(): Settlement {
    this.ripening ??= untilAnswered(this.operation.ownEffects).then(() => {
      this.ownRefusal = 'ripe';
      return this.decide();
    });
    return this.ripening;
  }

  private awaitRest(): Settlement {
    if (this.rest) return this.rest.delay;
    this.operation.closeAfterFailure();
    const over = untilAtRest(this.operation).then(() => (this.rest!.isOver = true));
    const decided = over.then(() => this.decide());
    this.rest = { isOver: false, over, delay: withinMaxDelay(decided, () => this.replacement) };
    return this.rest.delay;
  }

  private unlessInDoubt(settlement: Settlement): Settlement {
    if (!this.doubtAgainstRefusal) return settlement;
    return settlement.then((replacement) => replacement ?? new OutcomeUnknownError());
  }

  private facts(): Facts {
    const { workflow, isBusy, effects, settings } = this.operation;
    const refusal = workflow?.refusal;
    const hasEffect = effects.first !== undefined;
    return {
      handler: this.handler,
      response: this.response,
      isBusy,
      hasEffect,
      isStirring: this.isStirring,
      hasUnknownTraffic: this.hasFailed && this.operation.unknownTraffic !== undefined,
      isRefusalEarly: this.ownRefusal === 'made' && this.operation.ownEffects.awaitingReply !== undefined,
      isRefusalInDoubt: this.doubtAgainstRefusal !== undefined,
      isAllOrNothing: settings.atomic !== false && !hasEffect,
      isRefused: refusal !== undefined,
      isRefusedAsUnknown: workflow?.isRefusedAsUnknown === true,
      isStepUnsure: workflow?.isUnsure === true,
      hasLooseStep: workflow?.hasLooseStep === true,
      hasProgress: this.lease.earlierMarks !== undefined || workflow?.hasProgress === true,
      isDurable: workflow?.isDurable === true,
      couldEndDifferently: workflow?.couldEndDifferently(this.isAnswerAFailure) === true,
    };
  }

  private write(write: LastWrite, facts: Facts): Settlement {
    if (write.kind === 'store' || write.kind === 'storeOrRefuse')
      return storeAnswer(this.lease, write.kind, this.takeEnding());
    return endWithoutAnswer(this.lease, write).then((isOwner) => {
      // A background run must not report that it has finished a record which a successor has taken over.
      if (!isOwner && facts.handler === 'methodEnded' && !facts.isRefused) return takenOver();
      return this.replacement;
    });
  }

  /** The execution lives as long as its request, and must not keep a large answer in memory for that long. */
  private takeEnding(): StoredEnding {
    const { workflow, settings } = this.operation;
    const ending: StoredEnding = {
      completion: this.completion,
      steps: workflow && this.isAnswerAFailure ? workflow.finishedSteps() : [],
      hasUsedDownstreamKeys: workflow !== undefined && !settings.atomic,
    };
    this.completion = {};
    return ending;
  }

  /** Tells telemetry of the outcome, and a person if it is unknown. */
  private announce(rule: OutcomeRule): void {
    const { operation } = this;
    const { attempt } = this.lease;
    if (rule.outcome === 'unknown') return announceHold(this.causes, rule, operation, this.doubtAgainstRefusal);
    // Recovery publishes `recovered` for a method that it has brought to its end.
    if (!(this.isInBackground && operation.workflow?.hasMethodEnded)) publish('executed', attempt);
    if (rule.outcome === 'store' && !this.isAnswerAFailure) warnOfDoubt(attempt, operation);
  }

  /** Made when it is first needed, since most work ends with nothing to explain. */
  private get causes(): CauseLog {
    this.causeLog ??= new CauseLog(this.lease, this.earlierHold);
    return this.causeLog;
  }

  /** A call or a commit that may have done what the handler's refusal denies. */
  private get doubtAgainstRefusal(): Action | undefined {
    if (this.ownRefusal === 'none') return undefined;
    const { ownEffects } = this.operation;
    return ownEffects.inDoubt ?? ownEffects.awaitingReply;
  }

  /** Whether the handler has ended in something that may not be its answer. */
  private get hasFailed(): boolean {
    const { handler, response } = this;
    if (handler === 'running') return false;
    if (handler === 'threwFinal') return response !== 'pending';
    if (handler !== 'returned') return true;
    return response === 'failure' || response === 'earlyFailure' || this.operation.workflow?.refusal !== undefined;
  }

  private get isStirring(): boolean {
    return this.hasFailed && this.operation.isPlain && !this.rest?.isOver;
  }

  /** A final error was checked against the steps before its undos ran. Every other answer is checked when it comes. */
  private get isAnswerUnchecked(): boolean {
    return this.handler === 'running' || this.handler === 'returned' || this.handler === 'threwUnjudged';
  }

  /** The refusal that replaces the response. One that came before the handler threw has replaced its error instead. */
  private get replacement(): HttpException | undefined {
    return this.isAnswerUnchecked ? this.operation.workflow?.refusal : undefined;
  }

  private get isAnswerAFailure(): boolean {
    const status = this.completion.answer?.status ?? 0;
    return this.handler === 'threwFinal' || status >= 400;
  }

  /** No work is under way, and the response that the table waits for can no longer come. */
  private get isStranded(): boolean {
    const isAtWork = this.operation.isBusy || this.isStirring;
    return this.response === 'pending' && !isAtWork && this.delivery?.isStranded() === true;
  }
}
