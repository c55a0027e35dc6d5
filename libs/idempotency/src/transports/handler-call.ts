import type { CallHandler, ExecutionContext } from '@nestjs/common';
import { catchError, type Observable, tap } from 'rxjs';
import { OutcomeUnknownError } from '../errors.js';
import { logger } from '../logger.js';
import { RunningOperation } from '../operations/running-operation.js';
import { currentScope } from '../operations/scope.js';
import type { HandlerInfo, Responder } from './adapter.js';

/** Runs the pipes and the handler inside the operation. An error comes out once the steps have been undone. */
export function runInOperation(
  operation: RunningOperation,
  responder: Responder,
  info: HandlerInfo,
  context: ExecutionContext,
  next: CallHandler,
): Observable<unknown> {
  responder.onAdmitted?.();
  operation.awaitedCall = {
    handler: context.getHandler(),
    around: (call, args) => responder.callHandler(operation, call, args),
  };
  const check = (hasResult: boolean): void => {
    if (operation.isHandlerCalled) return;
    operation.isHandlerCalled = true;
    info.isBypassed = true;
    logger.error(
      `${context.getClass().name}.${context.getHandler().name} was called without its apply(), so its errors and effects ` +
        'cannot be watched. Its calls are refused from now on. Look for a package that wraps how Nest calls handlers.',
    );
    if (!hasResult) throw new OutcomeUnknownError();
  };
  return operation
    .enter(() => next.handle())
    .pipe(
      tap({ next: () => check(true), complete: () => check(false) }),
      catchError((error: unknown) => operation.conclude(error).then((concluded) => Promise.reject(concluded))),
    );
}

/** Stands between Nest and a protected handler, which is how an operation tells the handler's doings from a pipe's. */
export function aroundHandler(handler: unknown, call: (args: unknown[]) => unknown, args: unknown[]): unknown {
  const operation = currentScope()?.operation;
  const awaited = operation instanceof RunningOperation ? operation.awaitedCall : undefined;
  return awaited && awaited.handler === handler ? awaited.around(call, args) : call(args);
}
