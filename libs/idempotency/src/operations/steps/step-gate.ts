import type { HttpException } from '@nestjs/common';
import { OutcomeUnknownError, takenOver } from '../../errors.js';
import type { Journal } from './journal.js';

/** Whether a run may still start steps, and why not. */
export class StepGate {
  /** Once it is set, no step starts, and the caller gets this error whatever the handler answers. */
  refusal?: HttpException;
  /** For the log, where the refusal is an unknown outcome. */
  unknownBecause?: string;
  /** The final failure for which the operation is undone. Only undos start then. */
  finalFailure?: { error: unknown };
  hasEnded = false;

  constructor(private readonly journal: Journal) {}

  assertOpen(isUndo?: boolean): void {
    if (this.refusal) throw this.refusal;
    if (this.finalFailure && !isUndo) throw this.finalFailure.error;
    if (this.hasEnded) throw new Error('A step cannot start after its operation has ended. Await every step.');
  }

  /** Asks the store every time, since a process that was frozen cannot tell from its own clock whether it still owns the record. */
  async confirmOwner(): Promise<void> {
    const isOwner = await this.journal.flush().catch((error: unknown) => {
      throw this.refuse(error as HttpException);
    });
    if (!isOwner) throw this.refuse(takenOver());
  }

  /** Returns the refusal that counts, which is the first. */
  refuse(error: HttpException): HttpException {
    return (this.refusal ??= error);
  }

  refuseAsUnknown(reason: string): HttpException {
    if (!this.refusal) this.unknownBecause = reason;
    return this.refuse(new OutcomeUnknownError());
  }
}
