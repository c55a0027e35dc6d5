import { createParamDecorator, type ExecutionContext } from '@nestjs/common';
import type { Operation } from './operations/operation.js';
import { Exchange } from './transports/exchange.js';

/** Gives a protected handler its `Operation`. */
export const CurrentOperation: () => ParameterDecorator = createParamDecorator(
  (_data: unknown, context: ExecutionContext): Operation => {
    const exchange = Exchange.of(context);
    if (exchange) return exchange.operation;
    throw new Error(
      `@CurrentOperation() needs @Idempotent() on ${context.getClass().name}.${context.getHandler().name}.`,
    );
  },
);
