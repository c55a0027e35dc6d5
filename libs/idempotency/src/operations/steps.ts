import { randomUUID } from 'node:crypto';
import { isOutcomeUnknown, messageOf, StepResultError } from '../errors.js';
import type { LockService } from '../locks/lock.service.js';
import { fromJson, type Jsonified, toJson } from '../records/json.js';
import { Operation } from './operation.js';
import type { StepOutcome } from '../records/record-codec.js';

/** Where steps are written down. */
export interface Journal {
  downstreamKey(step: string): string;
  /** Rejects unless this attempt may still start a step. */
  confirm(): Promise<void>;
  save(outcome: StepOutcome): Promise<void>;
  saveInTransaction(work: (db: unknown) => Promise<StepOutcome>): Promise<void>;
}

export class Steps extends Operation {
  /** A step's work said that it may have had its effect. */
  isInDoubt = false;
  private readonly finished: Map<string, StepOutcome>;
  private readonly names = new Set<string>();
  private readonly running = new Set<Promise<unknown>>();

  constructor(
    private readonly journal: Journal,
    finished: StepOutcome[] = [],
  ) {
    super();
    this.finished = new Map(finished.map((outcome) => [outcome.name, outcome]));
  }

  get isBusy(): boolean {
    return this.running.size > 0;
  }

  step<Result>(name: string, work: (key: string) => Result | PromiseLike<Result>): Promise<Jsonified<Result>> {
    return this.once(name, async () => {
      const outcome = outcomeOf(name, await work(this.journal.downstreamKey(name)));
      await this.journal.save(outcome);
      return outcome;
    });
  }

  transaction<Result, Db>(name: string, work: (db: Db) => Result | PromiseLike<Result>): Promise<Jsonified<Result>> {
    return this.once(name, async () => {
      let outcome: StepOutcome;
      await this.journal.saveInTransaction(async (db) => (outcome = outcomeOf(name, await work(db as Db))));
      return outcome!;
    });
  }

  async settled(): Promise<void> {
    await Promise.allSettled(this.running);
  }

  private async once<Result>(name: string, run: () => Promise<StepOutcome>): Promise<Result> {
    if (typeof name !== 'string' || name === '') throw new TypeError('A step needs a name.');
    if (this.names.has(name)) throw new Error(`The step name ${JSON.stringify(name)} is used twice in one run.`);
    this.names.add(name);
    const outcome = this.finished.get(name) ?? (await this.track(this.journal.confirm().then(run)));
    if ('unstorable' in outcome) throw new StepResultError(name, outcome.unstorable);
    return fromJson(outcome.json) as Result;
  }

  private track(step: Promise<StepOutcome>): Promise<StepOutcome> {
    const tracked = step
      .catch((error: unknown) => {
        this.isInDoubt ||= isOutcomeUnknown(error);
        throw error;
      })
      .finally(() => this.running.delete(tracked));
    this.running.add(tracked);
    return tracked;
  }
}

function outcomeOf(name: string, result: unknown): StepOutcome {
  try {
    return { name, json: toJson(result) };
  } catch (error) {
    return { name, unstorable: messageOf(error) };
  }
}

export function transactionsOf(store: LockService): NonNullable<LockService['transaction']> {
  if (store.transaction) return store.transaction.bind(store);
  throw new Error(`operation.transaction() needs PostgresLockService, and the store is ${store.constructor.name}.`);
}

/** For a request that came with no key: steps act the same, and nothing is remembered. */
export function unprotectedSteps(store: LockService): Operation {
  return new Steps({
    downstreamKey: () => randomUUID(),
    confirm: async () => {},
    save: async () => {},
    saveInTransaction: async (work) => {
      await transactionsOf(store)((db) => work(db).then(() => ''));
    },
  });
}
