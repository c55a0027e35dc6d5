import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  type NestInterceptor,
  Optional,
  SetMetadata,
} from '@nestjs/common';
import { Observable, tap } from 'rxjs';
import { Execution } from './operations/execution.js';
import { INTERCEPTOR_METADATA } from './nest/handler-metadata.js';
import { arrangeInterceptorChains } from './patches/interceptor-chain.js';
import { Routes } from './nest/routes.js';

/** Runs a handler once for each key. `@Idempotent()` applies it; applied by hand, it uses the module's options. */
@Injectable()
@SetMetadata(INTERCEPTOR_METADATA, true)
export class IdempotencyInterceptor implements NestInterceptor {
  constructor(@Optional() readonly routes: Routes) {
    if (!routes) throw new Error('@Idempotent() needs IdempotencyModule.forRoot() in the imports of the root module.');
    arrangeInterceptorChains();
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const exchange = this.routes.exchangeFor(context);

    return new Observable((subscriber) => {
      exchange.admit(subscriber, (admission) => {
        if (!admission) return subscriber.add(next.handle().subscribe(exchange.relay()));
        if (!(admission instanceof Execution)) return exchange.replay(admission);

        // This subscription is not tied to the caller's: after a timeout the handler runs on, and its end counts.
        next
          .handle()
          .pipe(tap(exchange.persistTo(admission)))
          .subscribe(exchange.relay());
      });
    });
  }
}
