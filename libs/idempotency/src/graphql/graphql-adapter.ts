import type { IncomingMessage } from 'node:http';
import * as common from '@nestjs/common';
import type { GraphQLResolveInfo } from 'graphql';
import type { Subscriber } from 'rxjs';
import { IdempotencyError } from '../core/errors.js';
import type { CallerSource } from '../core/identity/caller.js';
import { canonical } from '../core/identity/canonical.js';
import { formerKeyFromHeader, keyFromHeader } from '../core/identity/key-header.js';
import type { Settings } from '../core/settings/settings.js';
import type { Adapter, Call } from '../core/transport/adapter.js';
import { fromSnapshot, toSnapshot, type ValueCodec, ValueResponder } from '../values/index.js';
import { mutationReader } from './mutation-reader.js';
import { ResultTypes } from './result-types.js';

/** Express's request, or Fastify's, which holds Node's in `raw`. */
type GraphqlRequest = CallerSource & { raw?: IncomingMessage; socket?: { destroyed: boolean } };

/** Apollo's driver puts the request in `req`, and Mercurius in `reply`. An app may add a `user`. */
interface GraphqlContext {
  req?: GraphqlRequest;
  reply?: { request: GraphqlRequest };
  user?: unknown;
}

type ResolverArguments = [
  root: unknown,
  args: Record<string, unknown>,
  context: GraphqlContext | undefined,
  resolveInfo: GraphQLResolveInfo,
];

/** Nest 11 and later do not log an error of this class. Apollo's driver would overwrite an `HttpException`'s code. */
const QuietError = (common as { IntrinsicException?: typeof common.IntrinsicException }).IntrinsicException ?? Error;

/** One mutation field of a GraphQL request. */
export function graphqlAdapter(
  context: common.ExecutionContext,
  subscriber: Subscriber<unknown>,
  settings: Settings,
): Adapter {
  const [, args, graphqlContext, resolveInfo] = context.getArgs<ResolverArguments>();
  const request = graphqlContext?.req ?? graphqlContext?.reply?.request;
  const nodeRequest = request?.headers ? (request.raw ?? (request as IncomingMessage)) : undefined;
  const header = settings.header.toLowerCase();
  const resultTypes = ResultTypes.of(resolveInfo.schema);

  const call: Call = {
    keyPlace: `the ${settings.header} header or an idempotencyKey argument`,
    route: () => settings.name ?? `Mutation.${resolveInfo.fieldName}`,
    payload: () => canonical({ ...args, idempotencyKey: undefined }),

    suppliedKey() {
      if (args.idempotencyKey != null) return args.idempotencyKey;
      return nodeRequest ? keyFromHeader(nodeRequest, header) : undefined;
    },

    caller() {
      const user = request?.user ?? request?.raw?.user ?? graphqlContext?.user;
      if (request?.headers) return { user, headers: request.headers, hostname: request.hostname };
      // With neither headers nor a user, as over a WebSocket, nothing would tell one caller from another.
      return user === undefined ? undefined : { user };
    },

    formerName() {
      if (args.idempotencyKey != null || !nodeRequest) return undefined;
      const suppliedKey = formerKeyFromHeader(nodeRequest, header);
      return suppliedKey ? { suppliedKey } : undefined;
    },
  };

  const codec: ValueCodec = {
    toSnapshot: (values, watch) => toSnapshot(values, mutationReader(resultTypes, graphqlContext, resolveInfo), watch),
    fromSnapshot: (text) =>
      fromSnapshot(text, (object, annotation) => resultTypes.revive(object, annotation)) as unknown[],
    fromJsonAnswer: (json) => resultTypes.parse(json, resolveInfo.returnType),
    fromCommitted: (result) => resultTypes.restoreScalars(result, resolveInfo.returnType),
    translate: toGraphqlError,
    hasLeft: () => request?.socket?.destroyed === true,
  };
  return { call, responder: new ValueResponder(subscriber, codec, settings.maxResponseBytes) };
}

/** A GraphQL client learns the code of a refusal from the error's `extensions`. */
function toGraphqlError(error: unknown): unknown {
  if (!(error instanceof IdempotencyError)) return error;
  const { code, message, retryable } = error;
  return Object.assign(new QuietError(message), {
    cause: error,
    extensions: { code, status: error.getStatus(), retryable },
  });
}
