import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { catchError, Observable, of, tap, throwError } from 'rxjs';
import { Exchange } from './exchange.js';
import type { HttpExchange } from './http/http-exchange.js';
import { ValueExchange } from './value-exchange.js';

/** Runs outside all other interceptors of a protected handler, where their work on the answer is done. */
export const EDGE: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    return context.getType() === 'http' ? afterHttpInterceptors(context, next) : finalValues(context, next);
  },
};

function httpExchangeOf(context: ExecutionContext): HttpExchange | undefined {
  return Exchange.of(context) as HttpExchange | undefined;
}

/** On a replay the interceptors see the stored body, not what the handler returned. One that trips on it is ignored. */
function afterHttpInterceptors(context: ExecutionContext, next: CallHandler): Observable<unknown> {
  return next.handle().pipe(
    tap({ complete: () => httpExchangeOf(context)?.onInterceptorsDone() }),
    catchError((error: unknown) => (httpExchangeOf(context)?.isReplaying ? of(undefined) : throwError(() => error))),
  );
}

/** Holds the values back until they are stored. It stays subscribed when the caller goes away. */
function finalValues(context: ExecutionContext, next: CallHandler): Observable<unknown> {
  return new Observable((subscriber) => {
    const holder = (): ValueExchange | undefined => {
      const exchange = Exchange.of(context);
      return exchange instanceof ValueExchange && exchange.isHolding ? exchange : undefined;
    };
    const end = (failure?: { error: unknown }): void => {
      const exchange = holder();
      if (exchange) void exchange.deliver(subscriber, failure);
      else if (failure) subscriber.error(failure.error);
      else subscriber.complete();
    };
    next.handle().subscribe({
      next: (value: unknown) => {
        const exchange = holder();
        if (exchange) exchange.hold(subscriber, value);
        else subscriber.next(value);
      },
      error: (error: unknown) => end({ error }),
      complete: end,
    });
  });
}
