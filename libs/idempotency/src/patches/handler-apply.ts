import { isObservable, lastValueFrom, toArray } from 'rxjs';
import { isThenable } from '../is-thenable.js';
import { viewFor } from '../transports/http/response-view.js';

type Method = (...args: unknown[]) => unknown;

const watchedControllers = new WeakMap<Method, WeakSet<object>>();
const thrownByHandlers = new WeakSet<object>();

/** Everything that an Observable handler emitted. The interceptor passes the values on one by one. */
export class Emissions {
  constructor(readonly values: unknown[]) {}
}

/** Whether an error came from the handler itself, rather than from a pipe in front of it. */
export function isFromHandler(error: unknown): boolean {
  return Object(error) !== error || thrownByHandlers.has(error as object);
}

function blame(error: unknown): never {
  if (Object(error) === error) thrownByHandlers.add(error as object);
  throw error;
}

/** Nest 12 drops an Observable's result when the client hangs up, but sends a promise's. */
function collect(result: unknown): unknown {
  if (!isObservable(result)) return result;
  return lastValueFrom(result.pipe(toArray())).then(
    (values) => (values.length > 1 ? new Emissions(values) : values[0]),
    blame,
  );
}

/** Goes by `this`: where a decorator has wrapped the handler in a Proxy, the method behind it gets this `apply` too. */
function apply(this: Method, controller: object, args: unknown[] = []): unknown {
  if (!watchedControllers.get(this)?.has(controller)) return Reflect.apply(this, controller, args ?? []);
  try {
    const result: unknown = Reflect.apply(this, controller, Array.prototype.map.call(args, viewFor));
    return isThenable(result) ? Promise.resolve(result).then(collect, blame) : collect(result);
  } catch (error) {
    return blame(error);
  }
}

/**
 * Stands between Nest and an HTTP handler. Nest calls a handler through its `apply`, so replacing only that
 * leaves the method, its metadata and direct calls to it as they were.
 */
export function watchCalls(controller: object, handler: Method): void {
  watchedControllers.set(handler, (watchedControllers.get(handler) ?? new WeakSet()).add(controller));
  if (handler.apply !== apply) Object.defineProperty(handler, 'apply', { value: apply, configurable: true });
}
