// Touches: a protected handler gets a proxy for its `@Res()` argument. The response itself is not changed.
// Why: the handler's own 503 frees the key, and the 503 of a timeout must not. Only the caller tells them apart.
// If it does not take: the response counts as someone else's, and a retry is told that the outcome is unknown.

/** Runs one use of the response: a call of the named method, or with no name, an assignment. */
export type AroundUse = <Result>(use: () => Result, method?: string) => Result;

/** Methods run on the real response, so that Node and the platform never meet the proxy. */
export function proxyResponse(response: object, raw: object, around: AroundUse): object {
  const proxy: object = new Proxy(response, {
    get: (_, name): unknown => {
      const value: unknown = Reflect.get(response, name);
      if (value === raw) return proxyResponse(raw, raw, around);
      // Express's `app` is a function too.
      if (typeof value !== 'function' || name === 'constructor' || name === 'app') return value;
      return (...args: unknown[]): unknown => {
        const result = around((): unknown => Reflect.apply(value, response, args), String(name));
        return result === response ? proxy : result;
      };
    },
    set: (_, name, value): boolean => around(() => Reflect.set(response, name, value)),
  });
  return proxy;
}
