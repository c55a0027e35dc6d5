import type { ServerResponse } from 'node:http';
import { type ExecutionContext, StreamableFile } from '@nestjs/common';
import type { Observer } from 'rxjs';
import type { Answer } from '../../records/answer.js';
import type { Coordinator } from '../../operations/coordinator.js';
import type { Execution } from '../../operations/execution.js';
import { isTryLater } from '../../errors.js';
import type { CallerSource } from '../caller.js';
import { Exchange, type RouteName } from '../exchange.js';
import { toDictionaryMode } from '../../patches/dictionary-mode.js';
import { endOfTurn } from './end-of-turn.js';
import { FastifyOutlet, type FastifyReply } from './fastify-outlet.js';
import { type HttpRequest, isExpress, rawRequestOf } from './http-request.js';
import type { HttpRoute } from './http-route.js';
import { keyFromHeader } from './key-header.js';
import { NodeOutlet } from './node-outlet.js';
import { isGone, type Outlet } from './outlet.js';
import { requestPayload } from './request-payload.js';
import { ResponseRecording } from './response-recording.js';
import { ResponseView } from './response-view.js';
import { asStreamableFile } from './streamable.js';

/** One request to an HTTP route, on Express or Fastify. */
export class HttpExchange extends Exchange {
  isReplaying = false;
  private readonly request: HttpRequest;
  private readonly response: ServerResponse | FastifyReply;
  private readonly outlet: Outlet;
  private recording?: ResponseRecording;

  private constructor(
    context: ExecutionContext,
    coordinator: Coordinator,
    private readonly httpRoute: HttpRoute,
  ) {
    super(context, coordinator, httpRoute.settings);

    this.request = context.getArgByIndex(0);
    this.response = context.getArgByIndex(1);
    this.outlet = isExpress(this.request)
      ? new NodeOutlet(this.response as ServerResponse, httpRoute)
      : new FastifyOutlet(this.response as FastifyReply, httpRoute);
  }

  static open(context: ExecutionContext, coordinator: Coordinator, route: HttpRoute): HttpExchange {
    const [request, response] = context.getArgs<[object, object]>();
    if (isExpress(request)) [request, response].forEach(toDictionaryMode);
    return new HttpExchange(context, coordinator, route);
  }

  /** An outer interceptor, such as a timeout, no longer listens for the handler's result. */
  get isDropped(): boolean {
    return this.subscriber.closed;
  }

  persistTo(execution: Execution): Partial<Observer<unknown>> {
    this.execution = execution;
    const view =
      this.httpRoute.traits.access === 'none'
        ? undefined
        : new ResponseView(this.response, this.outlet.raw, this.context.getArgByIndex(2));
    return (this.recording = new ResponseRecording(execution, this.outlet, this.httpRoute, this, view));
  }

  /** Outer interceptors run to their end as on any request. Then the stored bytes go out in place of their result. */
  replay(answer: Answer): void {
    const { access, hasOuterInterceptors } = this.httpRoute.traits;
    if (this.isAnswered()) return this.subscriber.complete();
    this.isReplaying = true;
    this.outlet.substitute(answer);
    this.outlet.raw.statusCode = answer.status;
    this.subscriber.next(hasOuterInterceptors ? valueOf(answer) : undefined);
    this.subscriber.complete();
    if (access === 'manual') this.outlet.send();
    if (!hasOuterInterceptors) this.detach();
  }

  reject(error: unknown): void {
    if (isTryLater(error) && !this.isAnswered()) this.outlet.setHeader('Retry-After', '1');
    this.subscriber.error(error);
  }

  /** Every interceptor has finished with the result, and none has failed. */
  onInterceptorsDone(): void {
    this.recording?.acceptStatus();
  }

  override hasLeft(): boolean {
    return super.hasLeft() || isGone(this.outlet.raw);
  }

  protected override isAnswered(): boolean {
    return super.isAnswered() || this.outlet.raw.headersSent;
  }

  protected override forward(value: unknown): void {
    const { recording, outlet } = this;
    const result = recording && isGone(outlet.raw) ? asStreamableFile(value, outlet) : value;
    if (result instanceof StreamableFile) recording?.onSource(result.getStream());
    super.forward(result);
  }

  protected override isExempt(): boolean {
    const { method } = this.request;
    return (method === 'GET' || method === 'HEAD' || method === 'OPTIONS') && !this.httpRoute.traits.coversReads;
  }

  protected prepare(): Promise<void> {
    return endOfTurn();
  }

  protected abandon(): void {
    this.recording?.abandon();
  }

  protected route(): RouteName {
    return this.httpRoute.nameFor(this.request);
  }

  protected suppliedKey(): unknown {
    return keyFromHeader(rawRequestOf(this.request), this.httpRoute.keyHeader);
  }

  protected keyPlace(): string {
    return `the ${this.settings.header} header`;
  }

  protected callerSource(): CallerSource {
    return this.request;
  }

  protected payload(): string | Promise<string> {
    return requestPayload(this.request);
  }
}

/** The nearest thing to the handler's result, for interceptors that log or count it. */
function valueOf({ type, body }: Answer): unknown {
  if (typeof body !== 'string' || !type?.includes('json')) return body;
  try {
    return JSON.parse(body);
  } catch {
    return body;
  }
}
