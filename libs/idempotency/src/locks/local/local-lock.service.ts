import { performance } from 'node:perf_hooks';
import { getHeapStatistics } from 'node:v8';
import {
  type Lock,
  type LockRecord,
  LockService,
  type UnfinishedQuery,
  type UnfinishedRecord,
} from '../lock.service.js';
import { ClaimOrder } from './claim-order.js';
import { type Expiring, ExpiryQueue } from './expiry-queue.js';

export interface LocalLockOptions {
  /** Once the records take this much memory, new keys are refused. Default: a quarter of the heap, at most 256 MiB. */
  maxBytes?: number;
}

interface Entry extends Expiring {
  key: string;
  owner: string;
  data: string;
  bytes: number;
  ttl: number;
  leaseEndsAt: number;
  /** The owner has ended its lease, so a renewal that comes late does not start it again. */
  isGivenUp: boolean;
}

/** What the heap spends on an entry beside its data: the key, the object and its place in the map. */
const ENTRY_BYTES = 300;
const SWEEP_INTERVAL = 1000;
const MIB = 2 ** 20;
/** The heap's limit includes this much for new objects, which cannot hold records. */
const YOUNG_GENERATION_BYTES = 48 * MIB;

/** Keeps records in this process's memory: for development, tests, and a single process that may forget them. */
export class LocalLockService extends LockService {
  private readonly entries = new Map<string, Entry>();
  private readonly expiries = new ExpiryQueue<Entry>();
  private readonly unfinished = new ClaimOrder<Entry>();
  private readonly maxBytes: number;
  private bytes = 0;
  private sweeper?: NodeJS.Timeout;

  constructor({ maxBytes = defaultMaxBytes() }: LocalLockOptions = {}) {
    super();
    if (!(maxBytes > 0)) throw new TypeError('LocalLockService: the "maxBytes" option must be a positive number.');
    this.maxBytes = maxBytes;
  }

  async claim(key: string, lock: Lock, data: string): Promise<LockRecord | undefined> {
    const found = this.find(key);
    if (found) return recordOf(found);
    if (this.bytes >= this.maxBytes) this.sweep();
    if (this.bytes >= this.maxBytes) throw new Error(`LocalLockService is full ("maxBytes" is ${this.maxBytes})`);

    const entry: Entry = { key, owner: '', data: '', bytes: 0, ttl: 0, leaseEndsAt: 0, isGivenUp: false, expiresAt: 0 };
    this.entries.set(key, entry);
    this.fill(entry, lock, data, sizeOf(data) + ENTRY_BYTES);
    this.sweeper ??= setInterval(() => this.sweep(), SWEEP_INTERVAL).unref();
    return undefined;
  }

  async read(key: string): Promise<LockRecord | undefined> {
    const found = this.find(key);
    return found && recordOf(found);
  }

  /** The data is at hand, so cutting it would save nothing. */
  override peek(key: string): Promise<LockRecord | undefined> {
    return this.read(key);
  }

  async extend(key: string, lock: Lock, entry: string): Promise<boolean> {
    const found = this.find(key);
    if (found?.owner !== lock.owner) return false;
    const lease = found.isGivenUp ? 0 : lock.lease;
    this.rewrite(found, { ...lock, lease }, found.data + entry, found.bytes + sizeOf(entry));
    found.isGivenUp = lease === 0;
    return true;
  }

  async finish(key: string, owner: string, data: string, ttl: number): Promise<boolean> {
    const found = this.find(key);
    return found?.owner === owner && this.rewrite(found, { owner: '', lease: 0, ttl }, data);
  }

  async remove(key: string, owner: string): Promise<boolean> {
    const found = this.find(key);
    if (found?.owner !== owner) return false;
    this.drop(found);
    return true;
  }

  async takeOver(key: string, seen: string, lock: Lock, data: string): Promise<boolean> {
    const found = this.find(key);
    return found?.data === seen && !recordOf(found).locked && this.rewrite(found, lock, data);
  }

  override async listUnfinished({ prefix, after = '0', limit }: UnfinishedQuery): Promise<UnfinishedRecord[]> {
    const [start, now] = [`${prefix}::`, performance.now()];
    const records: UnfinishedRecord[] = [];
    for (const [position, { key, owner, ttl, leaseEndsAt, expiresAt }] of this.unfinished.after(Number(after))) {
      if (records.length >= limit) break;
      if (expiresAt <= now || !key.startsWith(start) || key.includes(':', start.length)) continue;
      records.push({ key, owner, ttl, idleFor: Math.ceil(Math.max(0, now - leaseEndsAt)), position: String(position) });
    }
    return records;
  }

  override async close(): Promise<void> {
    clearInterval(this.sweeper);
    this.sweeper = undefined;
  }

  private find(key: string): Entry | undefined {
    const entry = this.entries.get(key);
    if (!entry || entry.expiresAt > performance.now()) return entry;
    this.drop(entry);
    return undefined;
  }

  private rewrite(entry: Entry, lock: Lock, data: string, bytes = sizeOf(data) + ENTRY_BYTES): true {
    this.expiries.delete(entry);
    this.fill(entry, lock, data, bytes);
    return true;
  }

  private fill(entry: Entry, { owner, lease, ttl }: Lock, data: string, bytes: number): void {
    const now = performance.now();
    this.bytes += bytes - entry.bytes;
    entry.owner = owner;
    entry.data = data;
    entry.bytes = bytes;
    entry.ttl = ttl;
    entry.leaseEndsAt = now + lease;
    entry.isGivenUp = false;
    if (owner) this.unfinished.add(entry);
    else this.unfinished.delete(entry);
    this.expiries.add(entry, now, lease + ttl);
  }

  private drop(entry: Entry): void {
    this.entries.delete(entry.key);
    this.expiries.delete(entry);
    this.unfinished.delete(entry);
    this.bytes -= entry.bytes;
  }

  private sweep(): void {
    for (const entry of this.expiries.expired(performance.now())) this.drop(entry);
    if (this.entries.size === 0) void this.close();
  }
}

function recordOf({ owner, data, leaseEndsAt }: Entry): LockRecord {
  return { owner, data, locked: leaseEndsAt > performance.now() };
}

function defaultMaxBytes(): number {
  const heap = getHeapStatistics().heap_size_limit - YOUNG_GENERATION_BYTES;
  return Math.min(256 * MIB, Math.max(MIB, Math.floor(heap / 4)));
}

/** V8 keeps ASCII text in one byte for each character, and other text in up to two. */
function sizeOf(text: string): number {
  return Buffer.byteLength(text) === text.length ? text.length : text.length * 2;
}
