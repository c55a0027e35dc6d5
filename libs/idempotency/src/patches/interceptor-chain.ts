// Touches: wraps `InterceptorsContextCreator.create`, the one method by which Nest lists a handler's interceptors.
// Why: ours has to run once and innermost, after uploads are parsed and inside any timeout, however it was applied.
// If it does not take: the interceptor finds no route for the handler, and refuses the call.
import type { NestInterceptor } from '@nestjs/common';
import { InterceptorsContextCreator } from '@nestjs/core/interceptors/interceptors-context-creator.js';

type Handler = (...args: unknown[]) => unknown;
type Create = (instance: object, handler: Handler, ...rest: unknown[]) => NestInterceptor[];

export type Arrange = (chain: NestInterceptor[], instance: object, handler: Handler) => NestInterceptor[];

let isPatched = false;

export function patchInterceptorChains(arrange: Arrange): void {
  if (isPatched) return;
  isPatched = true;
  const creator = InterceptorsContextCreator.prototype as unknown as { create: Create };
  const { create } = creator;
  creator.create = function (instance, handler, ...rest): NestInterceptor[] {
    return arrange(create.call(this, instance, handler, ...rest), instance, handler);
  };
}
