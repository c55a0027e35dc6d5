import { createHash } from 'node:crypto';
import { Injectable, Optional } from '@nestjs/common';
import { IdempotencyService, type RecordReport } from '../index.js';
import { logger } from '../logger.js';
import { ConsoleError, reasonOf } from './console.error.js';
import { quoted } from './operator-name.js';
import { type Command, type Filter, isRecordId } from './requests.js';

const PAGE_SIZE = 50;

/** Step results can be megabytes, so the list leaves them out. */
function summaryOf(record: RecordReport): RecordReport {
  return { ...record, steps: undefined, pending: undefined, timeline: undefined };
}

/** What the console reads and changes, with no HTTP in it. */
@Injectable()
export class OperationsService {
  constructor(@Optional() private readonly idempotency: IdempotencyService) {
    if (!idempotency) throw new Error('The console needs IdempotencyModule.forRoot() in the root module.');
  }

  /** A whole id finds its record in any state, a completed one too. */
  async list(filter: Filter): Promise<{ records: RecordReport[]; cursor?: string }> {
    const named = isRecordId(filter.search) ? await this.idempotency.inspect({ id: filter.search }) : undefined;
    if (named) return { records: [summaryOf(named)] };
    const { records, cursor } = await this.idempotency.list({ ...filter, limit: PAGE_SIZE });
    return { records: records.map(summaryOf), cursor };
  }

  async inspect(id: string): Promise<{ record: RecordReport; revision: string }> {
    const record = await this.idempotency.inspect({ id });
    if (!record) throw new ConsoleError('There is no such record. It may have expired or been released.', 404);
    return { record, revision: createHash('sha256').update(JSON.stringify(record)).digest('base64url') };
  }

  /** Logs before it acts too, so that a crash in the middle still leaves the operator's name. */
  async act(command: Command, operator: string): Promise<void> {
    const subject = `Console: ${command.action} of id ${command.id} by ${operator}`;
    logger.warn(`${subject} was requested.`);
    try {
      await this.apply(command);
      logger.warn(`${subject} is done.`);
    } catch (error) {
      logger.warn(`${subject} failed: ${quoted(reasonOf(error))}`);
      throw error;
    }
  }

  private async apply({ action, id, revision, answer }: Command): Promise<unknown> {
    // A page can be hours old. Releasing what has completed since then would let it run twice.
    if ((await this.inspect(id)).revision !== revision)
      throw new ConsoleError('The operation has changed since it was shown. Look at it again.', 409);
    return action === 'resolve' ? this.idempotency.resolve({ id }, answer) : this.idempotency[action]({ id });
  }
}
