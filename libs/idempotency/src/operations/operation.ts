import type { Jsonified } from '../records/json.js';

/** Splits protected work into steps that are not repeated. `@CurrentOperation()` and `run()` provide it. */
export abstract class Operation {
  /**
   * Runs `work` unless an earlier attempt finished it, and resolves to its result as JSON gives it back.
   * `key` is the same on every attempt: pass it to the downstream API as its idempotency key.
   */
  abstract step<Result>(name: string, work: (key: string) => Result | PromiseLike<Result>): Promise<Jsonified<Result>>;

  /**
   * A step whose database writes commit together with its result, or not at all. Needs `PostgresLockService`.
   * `db` is a `pg` client, or the transaction of the store's adapter: annotate it to get its type.
   */
  // oxlint-disable-next-line typescript/no-explicit-any -- only the app knows its driver, and `unknown` would force a cast
  abstract transaction<Result, Db = any>(
    name: string,
    work: (db: Db) => Result | PromiseLike<Result>,
  ): Promise<Jsonified<Result>>;
}
