import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { catchError, Observable, of, throwError } from 'rxjs';
import { Exchange } from './exchange.js';
import { HttpExchange } from './http/http-exchange.js';
import { ValueExchange } from './value-exchange.js';

/** Runs outside all other interceptors of a protected handler, where their work on the answer is done. */
export const EDGE: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    return context.getType() === 'http' ? quietOnReplay(context, next) : finalValues(context, next);
  },
};

/** On a replay the interceptors see the stored body, not what the handler returned. One that trips on it is ignored. */
function quietOnReplay(context: ExecutionContext, next: CallHandler): Observable<unknown> {
  return next.handle().pipe(
    catchError((error: unknown) => {
      const exchange = Exchange.of(context);
      return exchange instanceof HttpExchange && exchange.isReplaying ? of(undefined) : throwError(() => error);
    }),
  );
}

/** Holds the values back until they are stored. It stays subscribed when the caller goes away. */
function finalValues(context: ExecutionContext, next: CallHandler): Observable<unknown> {
  return new Observable((subscriber) => {
    const values: unknown[] = [];
    const holder = (): ValueExchange | undefined => {
      const exchange = Exchange.of(context);
      return exchange instanceof ValueExchange && exchange.isHolding ? exchange : undefined;
    };
    const end = (failure?: { error: unknown }): void => {
      const exchange = holder();
      if (exchange) void exchange.deliver(subscriber, values, failure);
      else if (failure) subscriber.error(failure.error);
      else subscriber.complete();
    };
    next.handle().subscribe({
      next: (value: unknown) => (holder() ? values.push(value) : subscriber.next(value)),
      error: (error: unknown) => end({ error }),
      complete: end,
    });
  });
}
