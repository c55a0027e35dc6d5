import { InProgressError } from '../errors.js';
import type { Lock } from '../locks/lock.service.js';
import { logger } from '../logger.js';
import type { Settings } from '../settings.js';
import { jsonAnswer } from '../records/answer.js';
import { newLock } from './attempt.js';
import { GUEST, parseKey, recordId, routeIdentity, scopeText, storeKey } from '../records/identity.js';
import { fromJson, toJson } from '../records/json.js';
import type { OperationRecord, RecordState } from '../records/record-codec.js';
import type { Records } from './records.js';

/** Which record: the id from the log, or its parts. `route` reads `POST /api/charges`, or is the `name`. */
export type RecordLocator = { id: string } | { scope?: string | number; route: string; key: string | number };

export interface RecordReport {
  id: string;
  state: RecordState;
  /** The stored status of a completed record, unless its response could not be kept. */
  status?: number;
  /** The finished steps of a failed or interrupted record. */
  steps?: { name: string; result: unknown }[];
}

export interface Resolution {
  /** Default: 200. */
  status?: number;
  body?: unknown;
  /** How long retries get it. Default: the module's `ttl`, but at least 7 days. */
  ttl?: number;
}

/** What a person does about a record, after checking what really happened. */
export class Operator {
  constructor(
    private readonly records: Records,
    private readonly settings: Settings,
  ) {}

  async inspect(locator: RecordLocator): Promise<RecordReport | undefined> {
    const id = idOf(locator);
    const record = await this.records.read(storeKey(this.settings.prefix, id));
    if (!record) return undefined;
    const report: RecordReport = { id, state: record.state };
    if (record.answer) report.status = record.answer.status;
    if (record.steps) {
      const byName = new Map(record.steps.map((step) => [step.name, 'json' in step ? fromJson(step.json) : undefined]));
      report.steps = Array.from(byName, ([name, result]) => ({ name, result }));
    }
    return report;
  }

  async resolve(locator: RecordLocator, { status = 200, body, ttl }: Resolution): Promise<void> {
    if (!Number.isInteger(status) || status < 200 || status > 599)
      throw new TypeError('resolve(): "status" must be from 200 to 599.');
    if (ttl !== undefined && !(Number.isSafeInteger(ttl) && ttl > 0))
      throw new TypeError('resolve(): "ttl" must be a positive whole number.');
    const { store, codec } = this.records;
    const answer = jsonAnswer(toJson(body), status);
    const isFound = await this.change(locator, 'resolved', (key, { owner, ttl: longest }, record) =>
      store.finish(key, owner, codec.completed(key, record.fingerprint, answer), ttl ?? longest),
    );
    if (!isFound) throw new Error('resolve(): there is no such record. Check the scope, the route and the key.');
  }

  release(locator: RecordLocator): Promise<boolean> {
    return this.change(locator, 'released', (key, { owner }) => this.records.store.remove(key, owner));
  }

  /** Takes the record over first, which fences off an owner that is only frozen. */
  private async change(
    locator: RecordLocator,
    verb: string,
    write: (key: string, lock: Lock, record: OperationRecord) => Promise<boolean>,
  ): Promise<boolean> {
    const { store, deadlines } = this.records;
    const id = idOf(locator);
    const key = storeKey(this.settings.prefix, id);
    const record = await this.records.read(key);
    if (!record) return false;
    const lock = newLock(this.settings);
    const { data } = record.stored;
    const isChanged =
      record.state !== 'running' &&
      (await deadlines.watch(store.takeOver(key, data, lock, data))) &&
      (await deadlines.watch(write(key, lock, record)));
    if (!isChanged) throw new InProgressError(`The record is running or has just changed, so it was not ${verb}.`);
    logger.warn(`The record with id ${id} was ${verb}.`);
    return true;
  }
}

function idOf(locator: RecordLocator): string {
  const { id, scope = GUEST, route, key } = { ...locator } as Record<string, unknown>;
  if (typeof id === 'string' && /^[\w-]{22}$/.test(id)) return id;
  const scopeName = scopeText(scope);
  if (id !== undefined || typeof route !== 'string' || scopeName === undefined) {
    throw new TypeError('Name a record as { scope, route, key }, or as { id } with the 22 characters from the log.');
  }
  return recordId(scopeName, routeIdentity(route), parseKey(key));
}
