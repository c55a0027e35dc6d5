import { Inject, Injectable } from '@nestjs/common';
import { Coordinator } from './operations/coordinator.js';
import type { Jsonified } from './records/json.js';
import type { Operation } from './operations/operation.js';
import { Operator, type RecordLocator, type RecordReport, type Resolution } from './operations/operator.js';
import { run } from './operations/run.js';
import type { RunOptions } from './idempotency.options.js';
import { SETTINGS, type Settings } from './settings.js';

/** Protects work that is no route, and lets an operator settle a record. */
@Injectable()
export class IdempotencyService {
  private readonly operator: Operator;

  constructor(
    private readonly coordinator: Coordinator,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {
    this.operator = new Operator(coordinator.records, settings);
  }

  /** Runs `work` once for a key, and resolves to its result as JSON gives it back, the first time and after. */
  run<Result>(
    options: RunOptions,
    work: (operation: Operation) => Result | PromiseLike<Result>,
  ): Promise<Jsonified<Result>> {
    return run(this.coordinator, this.settings, options, work) as Promise<Jsonified<Result>>;
  }

  inspect(record: RecordLocator): Promise<RecordReport | undefined> {
    return this.operator.inspect(record);
  }

  /** It did happen: stores the JSON answer that retries get. Rejects if the record is missing or running. */
  resolve(record: RecordLocator, answer: Resolution): Promise<void> {
    return this.operator.resolve(record, answer);
  }

  /** It did not happen: forgets the record and its steps. Resolves to whether there was one. Rejects if it is running. */
  release(record: RecordLocator): Promise<boolean> {
    return this.operator.release(record);
  }
}
