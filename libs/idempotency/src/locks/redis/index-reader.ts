import { performance } from 'node:perf_hooks';
import { findIndexes } from './find-indexes.js';
import type { IndexKeys } from './index-keys.js';
import { LuaScript } from './lua-script.js';
import type { RedisConnection } from './redis-connection.js';

/** An index entry reads `<microseconds of the claim>:<id>`. Entries sort as text, and serve as positions in the list. */
const TIME_DIGITS = 17;
const SNAPSHOT_LIFETIME = 10_000;

/** Returns the entries of the time ARGV[1], and up to ARGV[2] later ones. */
const ENTRIES = new LuaScript<string[]>(`
local entries = {}
local function add(range)
  for at = 1, #range, 2 do
    local id = string.sub(range[at], tonumber(ARGV[3]) + 1)
    entries[#entries + 1] = string.format('%0${TIME_DIGITS}.0f:', range[at + 1]) .. id
  end
end
add(redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], ARGV[1], 'WITHSCORES'))
add(redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', '0', ARGV[2]))
return entries
`);

/** Reads one prefix's index, oldest claim first. An entry may outlive its record, so the caller checks each. */
export class IndexReader {
  /** Merging the indexes of all slots anew for each page would take time that grows with the square of the list. */
  private snapshot?: { after: string; entries: string[]; takenAt: number };

  constructor(private readonly keys: IndexKeys) {}

  keyOf(entry: string): string {
    return `${this.keys.prefix}::${entry.slice(TIME_DIGITS + 1)}`;
  }

  /** It names a second key in another slot, so that a sharded Redis says CROSSSLOT rather than give a part of the list. */
  async fromSingle(connection: RedisConnection, after: string, count: number): Promise<string[]> {
    const entries = await this.read(connection, [this.keys.single, `${this.keys.stem}0001`], after, count);
    return entries.sort().slice(0, count);
  }

  async fromSlots(connection: RedisConnection, after: string, count: number): Promise<string[]> {
    const known = this.fromSnapshot(after, count);
    if (known.length > 0) return known;
    const takenAt = performance.now();
    const indexes = await findIndexes(connection, this.keys);
    const parts = await Promise.all(indexes.map((index) => this.read(connection, [index], after, -1)));
    const entries = parts.flat().sort();
    this.snapshot = { after, entries, takenAt };
    return entries.slice(0, count);
  }

  /** A first page is always read anew. So is the end of the list, which is where later claims go. */
  private fromSnapshot(after: string, count: number): string[] {
    const { snapshot } = this;
    if (!snapshot || after <= snapshot.after || performance.now() - snapshot.takenAt > SNAPSHOT_LIFETIME) return [];
    let [low, high] = [0, snapshot.entries.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (snapshot.entries[middle]! > after) high = middle;
      else low = middle + 1;
    }
    return snapshot.entries.slice(low, low + count);
  }

  private async read(connection: RedisConnection, names: string[], after: string, count: number): Promise<string[]> {
    const { clientPrefix, prefix } = this.keys;
    const idStart = Buffer.byteLength(`${clientPrefix}${prefix}::`);
    const time = /^\d+/.exec(after)?.[0] ?? '0';
    const entries = await ENTRIES.run(connection, names, [time, String(count), String(idStart)]);
    return entries.filter((entry) => entry > after);
  }
}
