import { RequestMethod, type Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import type { IdempotentOptions } from '../idempotency.options.js';
import type { ResponseAccess } from '../transports/http/http-route.js';

// Other Nest packages are known here by their metadata keys alone, so that none of them is loaded.

export const OPTIONS_METADATA = 'idempotency:options';
/** A method's own name, which survives a decorator or an instrumentation that wraps it and copies its metadata. */
export const NAME_METADATA = 'idempotency:name';
export const INTERCEPTOR_METADATA = 'idempotency:interceptor';

export type Handler = (...args: unknown[]) => unknown;

/** `read` is a GET, HEAD or OPTIONS route, which is protected only on its own request. */
export type HandlerKind = 'write' | 'read' | 'mutation' | 'message' | 'query' | 'sse' | 'websocket' | 'method';

const READS: unknown[] = [RequestMethod.GET, RequestMethod.HEAD, RequestMethod.OPTIONS];
const RESPONSE_PARAMETER = '1:';
const NEXT_PARAMETER = '2:';

export function metadata<Value>(key: string, target: object, property?: string): Value | undefined {
  return Reflect.getMetadata(key, target, property as string) as Value | undefined;
}

export function optionsOn(target: object): IdempotentOptions | undefined {
  return metadata(OPTIONS_METADATA, target);
}

/** Whether a class or an instance is `IdempotencyInterceptor`, or derives from it. */
export function isInterceptor(candidate: unknown): boolean {
  const type = typeof candidate === 'function' ? candidate : (candidate as object | undefined)?.constructor;
  return type !== undefined && metadata(INTERCEPTOR_METADATA, type) === true;
}

/** Whether the interceptor is among a class's or a method's own. */
export function isAppliedTo(target: object): boolean {
  return metadata<unknown[]>('__interceptors__', target)?.some(isInterceptor) ?? false;
}

export function patternsOf(handler: Handler): unknown[] | undefined {
  return metadata('microservices:pattern', handler);
}

export function kindOf(handler: Handler): HandlerKind {
  const method = metadata('method', handler);
  const resolverType = metadata('graphql:resolver_type', handler);
  if (metadata('__sse__', handler)) return 'sse';
  if (method !== undefined) return READS.includes(method) ? 'read' : 'write';
  if (patternsOf(handler)) return 'message';
  if (resolverType === 'Mutation') return 'mutation';
  if (resolverType ?? metadata('graphql:resolve_property', handler)) return 'query';
  return metadata('websockets:message_mapping', handler) ? 'websocket' : 'method';
}

/** Whether the interceptor acts on a handler that it reaches, through the method, its class or the whole app. */
export function isProtected(handler: Handler): boolean {
  const kind = kindOf(handler);
  return kind === 'write' || kind === 'mutation' || kind === 'message' || (kind === 'read' && isAppliedTo(handler));
}

export function handlersOf(type: Type): [name: string, handler: Handler][] {
  const prototype = type.prototype as Record<string, Handler>;
  return new MetadataScanner().getAllMethodNames(prototype).map((name) => [name, prototype[name]!]);
}

export function responseAccessOf(type: Type, handler: Handler): ResponseAccess {
  const name =
    handlersOf(type).find(([, candidate]) => candidate === handler)?.[0] ??
    metadata<string>(NAME_METADATA, handler) ??
    handler.name;
  const parameters = Object.keys(metadata<object>('__routeArguments__', type, name) ?? {});
  if (!parameters.some((key) => key.startsWith(RESPONSE_PARAMETER) || key.startsWith(NEXT_PARAMETER))) return 'none';
  return metadata('__responsePassthrough__', type, name) ? 'shared' : 'manual';
}
