import type { Readable } from 'node:stream';
import { HttpException } from '@nestjs/common';
import type { Observer } from 'rxjs';
import { type Answer, jsonAnswer } from '../../records/answer.js';
import type { Execution } from '../../operations/execution.js';
import { takenOver } from '../../operations/record-journal.js';
import { isOutcomeUnknown, isTryLater, messageOf } from '../../errors.js';
import { logger } from '../../logger.js';
import { BodySources } from './body-sources.js';
import type { HttpRoute } from './http-route.js';
import { isGone, type Outlet, type ResponseListener } from './outlet.js';
import type { ResponseView } from './response-view.js';
import { isFromHandler } from '../../patches/handler-apply.js';

const CUT_OFF = "the handler's response was not the one that was sent, or it broke off";

/**
 * Decides the fate of a key from two things that can come in either order: how the handler ended, and the
 * response that leaves. Only a response that stems from the handler is stored, and only its own failure frees the key.
 */
export class ResponseRecording implements ResponseListener, Partial<Observer<unknown>> {
  /** `refused` is an error with a final status. `threw` is one whose status a filter is yet to choose. */
  private handler: 'running' | 'returned' | 'refused' | 'threw' = 'running';
  private handlerStatus = 0;
  /** `failure` is the handler's own, sent while it ran. `foreign` will never be the handler's. */
  private response: 'pending' | 'started' | 'failure' | 'foreign' = 'pending';
  private fate?: Promise<Answer | void>;
  private sources?: BodySources;
  /** A handler that sends by itself and returned to a live client may work on in a callback. */
  private maySendLater = false;

  constructor(
    private readonly execution: Execution,
    private readonly outlet: Outlet,
    private readonly route: HttpRoute,
    private readonly exchange: { readonly isDropped: boolean; detach(): void },
    private readonly view: ResponseView | undefined,
  ) {
    execution.watcher = this;
    outlet.record(this);
  }

  /** The handler has returned. */
  next(value: unknown): void {
    const { raw } = this.outlet;
    this.handler = 'returned';
    this.maySendLater = this.route.traits.access === 'manual' && !isGone(raw);
    this.handlerStatus = value instanceof Response ? value.status : (this.view?.status ?? raw.statusCode);
    if (this.fate) return;
    if (this.response === 'failure') return this.free();
    const isPreempted = this.exchange.isDropped || (this.response === 'pending' && raw.headersSent);
    const hasBrokenOff = this.response === 'started' && raw.destroyed && !this.sources;
    if (this.response === 'foreign' || isPreempted || hasBrokenOff) return this.interrupt(CUT_OFF);
    if (this.handlerStatus >= 400 && this.route.traits.access !== 'manual' && !this.isFinal(this.handlerStatus))
      return this.free();
  }

  /** The handler, or a pipe in front of it, has thrown. */
  error(error: unknown): void {
    const isHttp = error instanceof HttpException;
    this.handler = isHttp ? 'refused' : 'threw';
    if (this.fate) return;
    if (isOutcomeUnknown(error)) return this.interrupt('the handler threw OutcomeUnknownError');
    if (this.response === 'started') return this.interrupt(CUT_OFF);
    if (this.response === 'failure' || isTryLater(error) || !isFromHandler(error)) return this.free();
    const { raw } = this.outlet;
    const isPreempted = this.response === 'foreign' || this.exchange.isDropped || raw.headersSent;
    const isCutOff = isPreempted || (!isHttp && this.route.traits.access === 'manual' && isGone(raw));
    if (isCutOff && this.view?.mayHaveFailedToSend) return this.interrupt(CUT_OFF);
    if (isHttp && !this.isFinal(error.getStatus())) return this.free();
    if (isPreempted) return this.interrupt(CUT_OFF);
    this.outlet.recordRawWrites();
  }

  /** A final status that an interceptor gave the result, without failing, is the answer's. */
  acceptStatus(): void {
    const status = this.outlet.raw.statusCode;
    if (this.handler === 'returned' && this.response === 'pending' && this.isFinal(status)) this.handlerStatus = status;
  }

  onStart(status: number): void {
    if (this.fate || this.response !== 'pending') return;
    if (this.isHandlers(status)) this.response = 'started';
    else this.disown();
  }

  onEnd(status: number, answer: Answer | undefined): Promise<Answer | void> | undefined {
    if (this.fate || this.response === 'foreign' || this.response === 'failure') return this.fate;
    if (this.response === 'pending' && !this.isHandlers(status)) this.disown();
    else if (this.handler === 'refused' || this.isFinal(status))
      this.decide(this.execution.complete(answer).then(refuseUnlessOwner));
    else if (this.handler === 'running') this.response = 'failure';
    else this.free();
    return this.fate;
  }

  onSource(stream: Readable): void {
    if (this.fate) return;
    this.sources ??= new BodySources(this.outlet.raw, () => this.fate ?? this.disown());
    this.sources.add(stream);
  }

  /** An outer interceptor is running the handler again. */
  abandon(): void {
    if (this.fate) return;
    if (this.hasThrown) this.free();
    else this.disown();
  }

  /** The handler is done, the response can go nowhere, and nothing is being read for it. */
  isStranded(): boolean {
    const { raw } = this.outlet;
    if (this.handler === 'running' || this.sources?.isBeingRead || !(isGone(raw) || raw.writableEnded)) return false;
    if (this.maySendLater && this.response === 'pending') return false;
    this.sources?.letGo();
    return true;
  }

  isHandlers(status: number): boolean {
    if (this.hasThrown || this.view?.vouchesFor(status)) return true;
    if (this.handler === 'running' || this.route.traits.access === 'manual') return false;
    // Below 400, Nest itself may change the status, for a redirect.
    return status < 400 || status === this.handlerStatus;
  }

  private get hasThrown(): boolean {
    return this.handler === 'refused' || this.handler === 'threw';
  }

  private isFinal(status: number): boolean {
    try {
      return this.route.settings.storeIf(status);
    } catch (error) {
      logger.error(`The "storeIf" option threw, so the response counts as final: ${messageOf(error)}`);
      return true;
    }
  }

  /** While the handler runs, the key stays held. */
  private disown(): void {
    this.response = 'foreign';
    if (this.handler === 'running') this.outlet.release();
    else this.interrupt(CUT_OFF);
  }

  private free(): void {
    this.decide(this.execution.free());
  }

  private interrupt(reason: string): void {
    this.decide(this.execution.interrupt(reason));
    if (this.response !== 'pending') this.outlet.release();
  }

  private decide(fate: Promise<Answer | void>): void {
    this.fate = fate;
    this.exchange.detach();
    this.sources?.letGo();
  }
}

/** An owner that was taken over must not give an answer that differs from its successor's. */
function refuseUnlessOwner(isOwner: boolean): Answer | undefined {
  if (isOwner) return undefined;
  const error = takenOver();
  return { ...jsonAnswer(JSON.stringify(error.getResponse()), error.getStatus()), headers: { 'retry-after': '1' } };
}
