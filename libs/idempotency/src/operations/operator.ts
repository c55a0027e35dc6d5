import { InProgressError } from '../errors.js';
import type { Lock } from '../locks/lock.service.js';
import { logger } from '../logger.js';
import { jsonAnswer } from '../records/answer.js';
import { newLock } from './attempt.js';
import { GUEST, parseKey, recordId, routeIdentity, scopeText, storeKey } from '../records/identity.js';
import { toJson } from '../records/json.js';
import type { OperationRecord } from '../records/record.js';
import type { RecordStore } from './record-store.js';
import { type RecordReport, reportOn } from './report.js';

/** Which record: the id from the log, or its parts. `route` reads `POST /api/charges`, or is the `name`. */
export type RecordLocator = { id: string } | { scope?: string | number; route: string; key: string | number };

export interface Resolution {
  /** Default: 200. */
  status?: number;
  body?: unknown;
  /** How long retries get it. Default: the module's `ttl`, but at least 7 days. */
  ttl?: number;
}

/** What a person does about a record, after checking what really happened. */
export class Operator {
  constructor(private readonly records: RecordStore) {}

  async inspect(locator: RecordLocator): Promise<RecordReport | undefined> {
    const id = idOf(locator);
    const record = await this.records.readWhole(storeKey(this.records.settings.prefix, id));
    return record && reportOn(id, record);
  }

  async ping(): Promise<void> {
    await this.records.peek(storeKey(this.records.settings.prefix, recordId(GUEST, '', 'ping')));
  }

  async resolve(locator: RecordLocator, { status = 200, body, ttl }: Resolution): Promise<void> {
    if (!Number.isInteger(status) || status < 200 || status > 599)
      throw new TypeError('resolve(): "status" must be from 200 to 599.');
    if (ttl !== undefined && !(Number.isSafeInteger(ttl) && ttl > 0))
      throw new TypeError('resolve(): "ttl" must be a positive whole number.');
    const { store, codec } = this.records;
    const answer = jsonAnswer(toJson(body), status);
    const isFound = await this.change(locator, 'resolved', (key, { owner, ttl: longest }, record) =>
      store.finish(key, owner, codec.completed(record, { answer }), ttl ?? longest),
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
    const { records } = this;
    const id = idOf(locator);
    const key = storeKey(records.settings.prefix, id);
    const record = await records.read(key);
    if (!record) return false;
    const lock = newLock(records.settings);
    const { data } = record.stored;
    const isChanged =
      record.state !== 'running' &&
      (await records.call((store) => store.takeOver(key, data, lock, data))) &&
      (await records.call(() => write(key, lock, record)));
    if (!isChanged) throw new InProgressError(`The record is running or has just changed, so it was not ${verb}.`);
    logger.warn(`The record with id ${id} was ${verb}.`);
    return true;
  }
}

export function idOf(locator: RecordLocator): string {
  const { id, scope = GUEST, route, key } = { ...locator } as Record<string, unknown>;
  if (typeof id === 'string' && /^[\w-]{22}$/.test(id)) return id;
  const scopeName = scopeText(scope);
  if (id !== undefined || typeof route !== 'string' || scopeName === undefined) {
    throw new TypeError('Name a record as { scope, route, key }, or as { id } with the 22 characters from the log.');
  }
  return recordId(scopeName, routeIdentity(route), parseKey(key));
}
