import type { ExecutionContext } from '@nestjs/common';
import type { Subscriber } from 'rxjs';
import type { CallerSource } from '../core/identity/caller.js';
import { formerKeyFromHeader, keyFromHeader } from '../core/identity/key-header.js';
import type { Adapter, Call } from '../core/transport/adapter.js';
import { HttpResponder } from './http-responder.js';
import type { HttpRoute } from './http-route.js';
import { toDictionaryMode } from './patches/dictionary-mode.js';
import { type HttpRequest, isExpress, rawRequestOf } from './request/http-request.js';
import { joinBatch } from './request/request-batching.js';
import { hostAndPathValuesOf, requestPayload } from './request/request-payload.js';

const READ_METHODS = ['GET', 'HEAD', 'OPTIONS'];

/** Presents one request to an HTTP route, on Express or Fastify, to the interceptor. */
export function httpAdapter(context: ExecutionContext, subscriber: Subscriber<unknown>, route: HttpRoute): Adapter {
  const [request, response] = context.getArgs<[HttpRequest, object]>();
  if (isExpress(request)) {
    toDictionaryMode(request as object);
    toDictionaryMode(response);
  }
  return { call: new HttpCall(request, route), responder: new HttpResponder(context, subscriber, route) };
}

/** Reads from a request what identifies it: its route, its key, its caller and its payload. */
class HttpCall implements Call {
  constructor(
    private readonly request: HttpRequest,
    private readonly httpRoute: HttpRoute,
  ) {}

  get keyPlace(): string {
    return `the ${this.httpRoute.settings.header} header`;
  }

  get isExempt(): boolean {
    return READ_METHODS.includes(this.request.method) && !this.httpRoute.declared.coversReads;
  }

  /** On Fastify, a request with the key header joins its batch earlier, in a hook. */
  ready(): Promise<void> | undefined {
    const hasWaitedInHook = !isExpress(this.request) && !this.httpRoute.settings.key;
    return hasWaitedInHook ? undefined : joinBatch();
  }

  /** A HEAD runs the handler of a GET, so the two share a record. */
  route(): string {
    const method = this.httpRoute.declared.isGet ? 'GET' : this.request.method;
    return this.httpRoute.nameFor(this.request, method);
  }

  suppliedKey(): unknown {
    return keyFromHeader(rawRequestOf(this.request), this.httpRoute.keyHeader);
  }

  caller(): CallerSource {
    return this.request;
  }

  payload(): string | Promise<string> {
    return requestPayload(this.request);
  }

  pathValues(): unknown[] {
    return hostAndPathValuesOf(this.request);
  }

  /** Version 0.1.0 read some keys in another way, and gave a HEAD a record of its own. */
  formerName(): { route: string; suppliedKey: string | undefined } | undefined {
    const { request, httpRoute } = this;
    const suppliedKey = formerKeyFromHeader(rawRequestOf(request), httpRoute.keyHeader);
    const isHeadOfGet = httpRoute.declared.isGet && request.method === 'HEAD';
    if (suppliedKey === undefined && !isHeadOfGet) return undefined;
    return { route: httpRoute.nameFor(request, request.method), suppliedKey };
  }
}
