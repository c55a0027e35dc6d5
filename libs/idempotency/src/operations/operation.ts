import type { IsolationLevel } from '../locks/lock.service.js';
import type { Jsonified, Storable } from '../records/json.js';

export interface StepOptions<Result> {
  /** Takes the step back after a final failure. It is a step itself, and `key` is its own downstream key. */
  undo?: (result: Jsonified<Result>, key: string) => unknown;
}

export interface TransactionOptions<Result> extends StepOptions<Result> {
  /** Default: the database's. */
  isolation?: IsolationLevel;
}

/** Splits protected work into steps that are not repeated. `currentOperation()`, `@CurrentOperation()` and `run()` provide it. */
export abstract class Operation {
  /** The open transaction of an `atomic` handler, or of the `transaction()` around the caller. Throws elsewhere. */
  // oxlint-disable-next-line typescript/no-explicit-any -- only the app knows its driver, and `unknown` would force a cast
  abstract readonly db: any;

  /**
   * Runs `work` unless an earlier attempt finished it, and resolves to its result as JSON gives it back.
   * `key` is the same on every attempt: pass it to the downstream API as its idempotency key.
   */
  abstract step<Result>(
    name: string,
    work: ((key: string) => Result | PromiseLike<Result>) & Storable<Result>,
    options?: StepOptions<Result>,
  ): Promise<Jsonified<Result>>;

  /**
   * A step whose database writes commit together with its result, or not at all. Needs `PostgresLockService`.
   * `db` is a `pg` client, or the transaction of the store's adapter: annotate it to get its type.
   */
  // oxlint-disable-next-line typescript/no-explicit-any -- as above
  abstract transaction<Result, Db = any>(
    name: string,
    work: ((db: Db) => Result | PromiseLike<Result>) & Storable<Result>,
    options?: TransactionOptions<Result>,
  ): Promise<Jsonified<Result>>;
}
