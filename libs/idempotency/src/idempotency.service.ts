import { Injectable } from '@nestjs/common';
import { Coordinator } from './operations/coordinator.js';
import type { Jsonified, Storable } from './records/json.js';
import type { Operation } from './operations/operation.js';
import { list, type ListQuery, type RecordPage } from './operations/listing.js';
import { idOf, Operator, type RecordLocator, type Resolution } from './operations/operator.js';
import { Recovery } from './operations/recovery/recovery.js';
import type { RecordReport } from './operations/report.js';
import { run } from './operations/run.js';
import type { RunOptions } from './idempotency.options.js';

/** Protects work that is no route, and lets an operator settle a record. */
@Injectable()
export class IdempotencyService {
  private readonly operator: Operator;

  constructor(
    private readonly coordinator: Coordinator,
    private readonly recovery: Recovery,
  ) {
    this.operator = new Operator(coordinator.records);
  }

  /** Runs `work` once for a key, and resolves to its result as JSON gives it back, the first time and after. */
  run<Result>(
    options: RunOptions,
    work: ((operation: Operation) => Result | PromiseLike<Result>) & Storable<Result>,
  ): Promise<Jsonified<Result>> {
    return run(this.coordinator, options, work) as Promise<Jsonified<Result>>;
  }

  /** The running, interrupted and failed operations, oldest first. */
  list(query: ListQuery = {}): Promise<RecordPage> {
    return list(this.coordinator.records, query);
  }

  /** Runs a durable operation now, and resolves once it has come to its end. Rejects with what kept it from that. */
  async resume(record: RecordLocator): Promise<void> {
    await this.recovery.resumeNow(idOf(record));
  }

  /** Rejects if the store does not answer. */
  ping(): Promise<void> {
    return this.operator.ping();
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
