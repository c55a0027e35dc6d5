import type { NestInterceptor } from '@nestjs/common';
import { InterceptorsContextCreator } from '@nestjs/core/interceptors/interceptors-context-creator.js';
import { EDGE } from '../transports/edge.js';
import { type Handler, isInterceptor } from '../nest/handler-metadata.js';
import type { Routes } from '../nest/routes.js';

type Guardian = NestInterceptor & { readonly routes: Routes };
type Create = (instance: object, handler: Handler, ...rest: unknown[]) => NestInterceptor[];

let isArranged = false;

/**
 * The interceptor has to run once, and innermost: after uploads are parsed, and inside any timeout. Nest has no
 * public way to ask for that, so this wraps the one method by which it lists a handler's interceptors, whatever
 * the transport and however they were applied. A list without the interceptor is left as it is.
 */
export function arrangeInterceptorChains(): void {
  if (isArranged) return;
  isArranged = true;
  const creator = InterceptorsContextCreator.prototype as unknown as { create: Create };
  const { create } = creator;

  creator.create = function (instance, handler, ...rest): NestInterceptor[] {
    const chain = create.call(this, instance, handler, ...rest);
    const guardian = chain.findLast(isInterceptor) as Guardian | undefined;
    if (!guardian) return chain;
    const others = chain.filter((interceptor) => !isInterceptor(interceptor));
    const route = guardian.routes.prepare(instance, handler, others.length > 0);
    if (!route) return others;
    return route.needsEdge ? [EDGE, ...others, guardian] : [guardian];
  };
}
