import type { Readable } from 'node:stream';
import { HttpException, StreamableFile } from '@nestjs/common';
import type { Observer } from 'rxjs';
import { isTryLater } from '../../core/errors.js';
import { currentZone } from '../../core/operation/zone.js';
import type { Delivery, Execution } from '../../core/outcome/execution.js';
import { stateAfter } from '../../core/outcome/handler-state.js';
import type { HandlerState, ResponseState } from '../../core/outcome/outcome.js';
import { type Answer, jsonAnswer } from '../../core/record/answer.js';
import { isFinalStatus } from '../../core/settings/settings.js';
import type { ResponseCapture, ResponseListener } from '../capture/response-capture.js';
import type { HttpRoute } from '../http-route.js';
import { stopWatchingConnectionUse, watchConnectionUse } from '../patches/connection-use.js';
import { BodySources } from './body-sources.js';
import { isGone } from './connection.js';
import type { ResponseView } from './response-view.js';
import { STATUS_HEADER, statusOfError, statusOfFailure } from './status-header.js';

/** How far the handler's own response has come. A response that something else sends leaves this state alone. */
type OwnResponse =
  | 'notBegun'
  /** An `@Res()` handler has returned to a live client without sending, so it may still send from a callback. */
  | 'awaitingCallback'
  | 'begun';

/**
 * Reports two facts about an HTTP request to its execution: how the handler ended, which RxJS `tap` tells it, and what
 * response left, which the capture tells it. Either can come first. The table in core/outcome/outcome.ts then decides
 * what becomes of the key. The hard part is whose response it is: a handler's own 503 can free the key, whereas the 503
 * of a timeout must not, because the handler may still succeed.
 */
export class ResponseRecorder implements Delivery, ResponseListener, Partial<Observer<unknown>> {
  private ownResponse: OwnResponse = 'notBegun';
  /** The status that goes with the handler's result. An error status other than this one is someone else's. */
  private resultStatus = 0;
  private hasWriteThrown = false;
  /** The handler has listened to the connection or looked at it, also by another way than `@Res()`, such as `req.res`. */
  private hasUsedConnection = false;
  private sources?: BodySources;

  constructor(
    private readonly execution: Execution,
    private readonly capture: ResponseCapture,
    private readonly route: HttpRoute,
    /** The subscriber is closed once an outer interceptor, such as a timeout, no longer listens for the result. */
    private readonly subscriber: { readonly closed: boolean },
    /** Only a handler that takes `@Res()` or `@Next()` has a view. */
    private readonly view: ResponseView | undefined,
  ) {
    execution.delivery = this;
    capture.record(this);
    watchConnectionUse(capture.raw, this);
  }

  /**
   * Passes on the handler's result unless its steps refuse it. The refusal then becomes the handler's error, and so
   * meets the app's interceptors and filters, which a response that is replaced on its way out does not.
   */
  unlessRefused(result: unknown): unknown {
    const { workflow } = this.execution.operation;
    if (!workflow) return result;
    return Promise.resolve(this.checkAgainstSteps(result)).then(() => {
      if (workflow.refusal) throw workflow.refusal;
      return result;
    });
  }

  /** Called by `tap` when the handler has returned. */
  next(result: unknown): void {
    const { isSentByHandler } = this.route;
    if (isSentByHandler && !this.hasBegun && !isGone(this.capture.raw)) this.ownResponse = 'awaitingCallback';
    this.resultStatus = this.statusOf(result);
    // Interceptors may take a while, and a step that ends in that time must not make the answer look right.
    void this.checkAgainstSteps(result);
    // A stream or a generator may go on with the handler's work, and plain data cannot.
    const { operation } = this.execution;
    if (!isSentByHandler && isPlainData(result)) {
      if (this.hasFailureStatus(result)) operation.closeAfterFailure();
      else operation.close();
    }
    this.reportHandlerEnd('returned', this.responseAfterResult(result));
  }

  /** Called by `tap` when the handler, or a pipe in front of it, has thrown. */
  error(error: unknown): void {
    const handler = stateAfter(error, this.execution.operation, true);
    if (this.mayStemFromResponse(error, handler)) return this.reportHandlerEnd(handler, 'broken');
    if (this.isPreempted) return this.reportHandlerEnd(handler, 'foreign');
    // An exception filter makes the response next, and may write it to Node's own response.
    this.reportHandlerEnd(handler, undefined);
    this.capture.recordRawWrites();
  }

  /** The outer interceptors have passed the result on. A final status that one of them gave it counts as the handler's. */
  onInterceptorsDone(): void {
    if (this.execution.handler !== 'returned' || this.hasBegun) return;
    const status = this.capture.raw.statusCode;
    if (this.isFinal(status)) this.resultStatus = status;
  }

  /** An outer interceptor has failed, as a timeout does. A filter may write the client's no to Node's own response. */
  onInterceptorsFailed(): void {
    if (this.route.settings.resumable && this.execution.phase !== 'stored') this.capture.recordRawWrites();
  }

  /** An outer interceptor, such as one with `retry()`, has dropped this call to make another. */
  onRetry(): void {
    this.reportLostResponse('retried');
  }

  onStart(status: number): void {
    const isUndecided = this.execution.response === 'pending' && !this.execution.isSettled;
    if (!isUndecided || this.hasBegun) return;
    // Recovery may follow a failure, which therefore stays under capture until the store knows what the client is told.
    const mustBeNoted = status >= 400 && this.route.settings.resumable;
    if (this.isFromHandler(status)) this.ownResponse = 'begun';
    else if (mustBeNoted) void this.execution.report({ response: 'foreign' });
    else this.reportLostResponse('foreign', status);
  }

  /** The capture holds the response until this resolves, so an answer is stored before it is sent. */
  async onEnd(status: number, answer: Answer | undefined): Promise<Answer | undefined> {
    const { execution } = this;
    const response = this.responseEndingWith(status);
    const isRefusal = execution.handler === 'threwFinal' || (response === 'final' && status >= 400 && status < 500);
    const refusal = await execution.report({ response, completion: { answer }, isRefusal });
    if (!refusal && execution.phase === 'stored') return undefined;

    const replacement = refusal ?? (await execution.noteStatus(status));
    const workStatus = statusOfFailure(execution, replacement?.getStatus() ?? status);
    if (workStatus) this.capture.setLateHeader(STATUS_HEADER, workStatus);
    return replacement && answerFor(replacement);
  }

  onWriteError(): void {
    this.hasWriteThrown = true;
  }

  onSource(stream: Readable): void {
    if (!this.execution.isSettled) this.openSources().add(stream);
  }

  onPipe(stream: Readable): void {
    if (!this.execution.isSettled) this.openSources().addPiped(stream);
  }

  isFromHandler(status: number): boolean {
    const { handler } = this.execution;
    // What follows an error is the response that an exception filter has made of that error.
    const hasThrown = handler !== 'running' && handler !== 'returned';
    if (hasThrown) return true;
    if (this.view?.vouchesFor(status)) return true;
    // Nest sends nothing for a handler that still runs or that sends by itself. This is a timeout or a middleware.
    if (handler === 'running' || this.route.isSentByHandler) return false;
    // Below 400 Nest itself may change the status, for a redirect. A new error status means that something failed
    // after the handler had succeeded, such as an interceptor or the serializer.
    return status < 400 || status === this.resultStatus;
  }

  /** Whether the response that the table waits for can no longer come. If so, the streams kept for it are let go. */
  isStranded(): boolean {
    const { raw } = this.capture;
    if (this.execution.handler === 'running') return false;
    if (this.sources?.isBeingRead) return false;
    const canStillBeSent = !isGone(raw) && !raw.writableEnded;
    if (canStillBeSent) return false;
    // What a callback sends after a hang-up is still stored for the retry.
    if (this.ownResponse === 'awaitingCallback') return false;
    this.sources?.letGo();
    return true;
  }

  /** Nest, the platform and middleware use the connection too, but not in the zone of a running handler. */
  onConnectionUse(): void {
    const { handler, operation } = this.execution;
    if (handler === 'running' && currentZone()?.operation === operation) this.hasUsedConnection = true;
  }

  onSettle(): void {
    stopWatchingConnectionUse(this.capture.raw, this);
    this.sources?.letGo();
  }

  private openSources(): BodySources {
    this.sources ??= new BodySources(this.capture.raw, () => this.onSourceBroken());
    return this.sources;
  }

  /** What is known of the response as the handler returns. Usually nothing is, since Nest has yet to send it. */
  private responseAfterResult(result: unknown): ResponseState | undefined {
    if (this.isPreempted) return 'foreign';
    // The handler wrote a part, the connection broke, and no stream is left to supply the rest.
    if (this.hasBegun && this.capture.raw.destroyed && !this.sources) return 'broken';
    if (this.hasFailureStatus(result)) return this.failureOrBroken;
    return undefined;
  }

  private responseEndingWith(status: number): ResponseState {
    if (!this.hasBegun && !this.isFromHandler(status)) return 'foreign';
    return this.isFinal(status) ? 'final' : this.failureOrBroken;
  }

  /** Whether the handler's error may come from the response alone, after its work is done. That must not free the key. */
  private mayStemFromResponse(error: unknown, handler: HandlerState): boolean {
    // The handler had begun to send, so it had come to an answer.
    if (this.hasBegun) return true;
    // The handler sent after a timeout had answered, which throws "headers already sent".
    if (this.isPreempted && this.view?.mayHaveFailedToSend) return true;
    // A write has thrown, or the handler may have given up because it saw its client leave.
    if (this.failureOrBroken === 'broken' && handler !== 'threwFinal') return true;

    // What is left are errors that a closed connection causes. An `HttpException` is the app's own word, and never one.
    if (error instanceof HttpException || !isGone(this.capture.raw)) return false;
    // Code that has lost the handler's zone, as a pool's callback may, shows only in its error.
    if (isClosedStreamError(error)) return true;
    return this.route.isSentByHandler && this.view!.mayHaveFailedToSend;
  }

  /** How to report a status that is not final. If the response itself may have caused it, the work may have succeeded. */
  private get failureOrBroken(): 'failure' | 'broken' {
    if (this.execution.handler === 'threwFinal') return 'failure';
    return this.mayHaveFailedToWrite || this.mayHaveSeenHangUp ? 'broken' : 'failure';
  }

  private get mayHaveFailedToWrite(): boolean {
    if (this.hasWriteThrown || this.view?.hasCallThrown) return true;
    // Fastify's `send()` does not throw for a body that it cannot serialize. It sends a 500 in place of the answer.
    const status = this.view?.statusOfSentBody;
    return status !== undefined && this.isFinal(status);
  }

  private get mayHaveSeenHangUp(): boolean {
    if (this.view?.mayHaveSeenHangUp) return true;
    return this.hasUsedConnection && isGone(this.capture.raw);
  }

  /** Something else has answered, or no longer waits for the handler's result. */
  private get isPreempted(): boolean {
    if (this.execution.response === 'foreign') return true;
    // A timeout has unsubscribed, though its response may not have been written yet.
    if (this.subscriber.closed) return true;
    // A middleware has written to Node's response, out of the capture's sight.
    return !this.hasBegun && this.capture.raw.headersSent;
  }

  private get hasBegun(): boolean {
    return this.ownResponse === 'begun';
  }

  /** Checks a result against the steps. If it does not stand, the workflow has a refusal once this has resolved. */
  private checkAgainstSteps(result: unknown): Promise<void> | undefined {
    const { operation } = this.execution;
    if (!operation.workflow) return undefined;
    // What an `@Res()` handler returns is not its answer, and a failure claims no success that a step could belie.
    if (this.route.isSentByHandler || this.hasFailureStatus(result)) return undefined;
    if (!isStream(result)) return operation.checkAnswer();
    // A stream may call steps of its own, so only those that have begun count here.
    operation.checkSoFar();
    return undefined;
  }

  private statusOf(result: unknown): number {
    if (result instanceof Response) return result.status;
    return this.view ? this.view.status : this.capture.raw.statusCode;
  }

  /** Whether the handler has failed without throwing, as by `response.status(503)` and a plain `return`. */
  private hasFailureStatus(result: unknown): boolean {
    if (this.route.isSentByHandler) return false;
    const status = this.statusOf(result);
    return status >= 400 && !this.isFinal(status);
  }

  private isFinal(status: number): boolean {
    return isFinalStatus(this.route.settings, status);
  }

  /** A body's stream has failed. Whatever the platform sends now, an error or half a body, is not the handler's answer. */
  private onSourceBroken(): void {
    if (!this.execution.isSettled) this.reportLostResponse('foreign');
  }

  private reportHandlerEnd(handler: HandlerState, response: ResponseState | undefined): void {
    const { raw } = this.capture;
    stopWatchingConnectionUse(raw, this);
    void this.execution.report({ handler, response });
    const isLost = response === 'foreign' || response === 'broken';
    // A response that has not begun stays under capture, so that its status is noted before the client gets it.
    if (isLost && raw.headersSent) this.stopRecording(raw.statusCode);
  }

  /** Reports that the client will not get the handler's response. `otherStatus` is what it gets instead, if known. */
  private reportLostResponse(response: 'foreign' | 'retried', otherStatus?: number): void {
    const { raw } = this.capture;
    void this.execution.report({ response });
    const sentStatus = raw.headersSent ? raw.statusCode : undefined;
    this.stopRecording(otherStatus ?? sentStatus);
  }

  /** Lets a response that will not be stored go out. An answer that was whole before the trouble stays held. */
  private stopRecording(sentStatus: number | undefined): void {
    if (this.execution.response === 'final') return;
    if (sentStatus !== undefined) void this.execution.noteStatus(sentStatus);
    this.capture.release();
  }
}

function isClosedStreamError(error: unknown): boolean {
  const { code } = Object(error) as { code?: unknown };
  return code === 'ERR_STREAM_UNABLE_TO_PIPE' || code === 'ERR_STREAM_PREMATURE_CLOSE';
}

function isPlainData(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return value.constructor === Object || Array.isArray(value);
}

function isStream(value: unknown): boolean {
  return value instanceof StreamableFile || value instanceof Response || Symbol.asyncIterator in Object(value);
}

/** The response for a refusal that comes too late for the app's exception filters. */
function answerFor(refusal: HttpException): Answer {
  const answer = jsonAnswer(JSON.stringify(refusal.getResponse()), refusal.getStatus());
  if (!isTryLater(refusal)) return answer;
  const headers: Record<string, string> = { 'retry-after': '1' };
  const workStatus = statusOfError(refusal);
  if (workStatus) headers[STATUS_HEADER.toLowerCase()] = workStatus;
  return { ...answer, headers };
}
