// Touches: gives a protected handler an `apply` of its own, through which Nest calls it once the pipes are done.
// Why: no interceptor can tell a handler's error or effect from a pipe's. The method and direct calls to it stay as they are.
// If it does not take: the boot stops.

type Method = (...args: unknown[]) => unknown;

export type Around = (handler: Method, call: (args: unknown[]) => unknown, args: unknown[]) => unknown;

const patched = new WeakSet<object>();

export function patchApply(handler: Method, around: Around): void {
  if (patched.has(Reflect.get(handler, 'apply'))) return;
  // Goes by `this`: where a decorator has wrapped the handler in a Proxy, the method behind it gets this `apply` too.
  function apply(this: Method, instance: object, args?: unknown[]): unknown {
    return around(this, (actual) => Reflect.apply(this, instance, actual), args ?? []);
  }
  patched.add(apply);
  Reflect.defineProperty(handler, 'apply', { value: apply, configurable: true });
  if (handler.apply !== apply)
    throw new Error(`@Idempotent() cannot watch ${handler.name}: a decorator has frozen or hidden it.`);
}
