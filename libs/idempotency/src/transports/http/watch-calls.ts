import type { Type } from '@nestjs/common';
import { isObservable, lastValueFrom } from 'rxjs';
import { viewFor } from './response-view.js';

type Method = (...args: unknown[]) => unknown;

const watchedClasses = new WeakMap<Method, WeakSet<object>>();
const thrownByHandlers = new WeakSet<object>();

/** Whether an error came from the handler itself, rather than from a pipe in front of it. */
export function isFromHandler(error: unknown): boolean {
  return Object(error) !== error || thrownByHandlers.has(error as object);
}

function blame(error: unknown): never {
  if (Object(error) === error) thrownByHandlers.add(error as object);
  throw error;
}

/** Nest 12 drops an Observable's result when the client hangs up, but sends a promise's. */
function toOneValue(result: unknown): unknown {
  return isObservable(result) ? lastValueFrom(result, { defaultValue: undefined }).catch(blame) : result;
}

/**
 * Stands between Nest and an HTTP handler. Nest calls a handler through its `apply`, so replacing only that
 * leaves the method, its metadata and direct calls to it as they were.
 */
export function watchCalls(type: Type, handler: Method): void {
  const classes = watchedClasses.get(handler) ?? new WeakSet();
  watchedClasses.set(handler, classes.add(type));

  function apply(instance: object | undefined, args: unknown[] = []): unknown {
    if (!instance || !classes.has(instance.constructor)) return Reflect.apply(handler, instance, args);
    try {
      const result: unknown = Reflect.apply(handler, instance, args.map(viewFor));
      const isThenable = typeof (result as PromiseLike<unknown> | undefined)?.then === 'function';
      return isThenable ? Promise.resolve(result).then(toOneValue, blame) : toOneValue(result);
    } catch (error) {
      return blame(error);
    }
  }
  Object.defineProperty(handler, 'apply', { value: apply, configurable: true });
}
