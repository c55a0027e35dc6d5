import type { IncomingMessage } from 'node:http';
import * as common from '@nestjs/common';
import { canonical } from '../../records/canonical.js';
import type { IdempotencyError } from '../../errors.js';
import type { CallerSource } from '../caller.js';
import { type RouteName, routeName } from '../exchange.js';
import { type HttpRequest, rawRequestOf } from '../http/http-request.js';
import { keyFromHeader } from '../http/key-header.js';
import type { Lens } from '../snapshot.js';
import { ValueExchange } from '../value-exchange.js';
import { ResultShapes } from './result-shapes.js';
import type { Info } from './schema.js';

type Request = CallerSource & { raw?: IncomingMessage; socket?: { destroyed: boolean } };

interface Context {
  req?: Request;
  reply?: { request: Request };
  user?: unknown;
}

/** Nest 11 and later do not log an error of this class. Apollo's driver would overwrite an `HttpException`'s code. */
const QuietError = (common as { IntrinsicException?: typeof common.IntrinsicException }).IntrinsicException ?? Error;

/** One mutation field of a GraphQL request. */
export class GraphqlExchange extends ValueExchange {
  private readonly args = this.context.getArgByIndex<Record<string, unknown>>(1);
  private readonly shared = this.context.getArgByIndex<Context | undefined>(2);
  private readonly info = this.context.getArgByIndex<Info>(3);
  private readonly request = this.shared?.req ?? this.shared?.reply?.request;

  private shapes!: ResultShapes;

  override hasLeft(): boolean {
    return super.hasLeft() || this.request?.socket?.destroyed === true;
  }

  protected route(): RouteName {
    return routeName(this.settings.name ?? `Mutation.${this.info.fieldName}`);
  }

  protected suppliedKey(): unknown {
    const { request } = this;
    return (
      this.args.idempotencyKey ??
      (request?.headers && keyFromHeader(rawRequestOf(request as HttpRequest), this.settings.header.toLowerCase()))
    );
  }

  protected keyPlace(): string {
    return `the ${this.settings.header} header or an idempotencyKey argument`;
  }

  /** With neither a user nor headers, as over a WebSocket, nothing would tell one caller from another. */
  protected callerSource(): CallerSource | undefined {
    const { request } = this;
    const user = request?.user ?? request?.raw?.user ?? this.shared?.user;
    return user === undefined && !request?.headers
      ? undefined
      : { user, headers: request?.headers, hostname: request?.headers && request.hostname };
  }

  protected payload(): string {
    return canonical({ ...this.args, idempotencyKey: undefined });
  }

  protected wrap(error: IdempotencyError): unknown {
    const { code, message, retryable } = error;
    return Object.assign(new QuietError(message), {
      cause: error,
      extensions: { code, status: error.getStatus(), retryable },
    });
  }

  protected override async prepare(): Promise<void> {
    this.shapes = await ResultShapes.of(this.info.schema);
  }

  protected override lens(): Lens {
    return this.shapes.lensFor(this.shared, this.info);
  }

  protected override revive(object: Record<string, unknown>, tag: unknown): unknown {
    return this.shapes.revive(object, tag);
  }

  protected override resolution(json: unknown): unknown {
    return this.shapes.parse(json, this.info.returnType);
  }
}
