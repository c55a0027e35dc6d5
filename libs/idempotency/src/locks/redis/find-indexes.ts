import { type IndexKeys, SUFFIX_LENGTH } from './index-keys.js';
import { LuaScript } from './lua-script.js';
import type { RedisConnection } from './redis-connection.js';

/** Up to this many keys, a scan of a server is cheaper than a look into each of its slots. */
const SMALL_SERVER = 20_000;
/** So many looks hold up a server for a few milliseconds. */
const SLOTS_PER_CALL = 2048;

/** Returns those of the suffixes in ARGV[2] whose index exists. It fails on a slot that is not wholly on this server. */
const EXISTING = new LuaScript<string[]>(`
local found = {}
for at = 1, #ARGV[2], ${SUFFIX_LENGTH} do
  local suffix = string.sub(ARGV[2], at, at + ${SUFFIX_LENGTH - 1})
  if redis.call('EXISTS', ARGV[1] .. suffix) == 1 then found[#found + 1] = suffix end
end
return found
`);

/** The indexes that exist on a sharded Redis. An empty one does not. The cost does not grow with finished records. */
export async function findIndexes(connection: RedisConnection, keys: IndexKeys): Promise<string[]> {
  const primaries = await connection.primaries();
  const suffixes = await Promise.all(primaries.map((primary) => findOnServer(primary, keys))).then(
    (found) => found.flat(),
    // A proxy hides its shards, and a slot that is being moved is on two of them.
    () => askEachSlot(connection, keys),
  );
  return [...new Set(suffixes)].map((suffix) => keys.stem + suffix);
}

async function findOnServer(server: RedisConnection, keys: IndexKeys): Promise<string[]> {
  const stem = keys.clientPrefix + keys.stem;
  if (Number(await server.send('dbsize', [])) <= SMALL_SERVER) return scan(server, stem);

  const ranges = slotRanges(String(await server.send('cluster', ['nodes'])));
  const own = [...keys.suffixBySlot()].filter(([slot]) => ranges.some(([from, to]) => from <= slot && slot <= to));
  const found: string[] = [];
  for (const part of inParts(own.map(([, suffix]) => suffix))) {
    found.push(...(await EXISTING.run(server, [], [stem, part.join('')])));
  }
  return found;
}

async function scan(server: RedisConnection, stem: string): Promise<string[]> {
  const pattern = stem.replace(/[\\*?[\]]/g, '\\$&') + '?'.repeat(SUFFIX_LENGTH);
  const found: string[] = [];
  let cursor = '0';
  do {
    const [next, names] = (await server.send('scan', [cursor, 'match', pattern, 'count', '5000'])) as [
      string,
      string[],
    ];
    found.push(...names.map((name) => name.slice(stem.length)));
    cursor = next;
  } while (cursor !== '0');
  return found;
}

/** The slots of the server that gave this reply to `CLUSTER NODES`. */
function slotRanges(nodes: string): [from: number, to: number][] {
  const own = /^.* myself,master.* connected (.*)$/m.exec(nodes)?.[1];
  if (own === undefined) throw new Error('The server does not name its slots');
  return [...own.matchAll(/(?<=^| )(\d+)(?:-(\d+))?/g)].map(([, from, to]) => [Number(from), Number(to ?? from)]);
}

async function askEachSlot(connection: RedisConnection, keys: IndexKeys): Promise<string[]> {
  const exists = (key: string): Promise<unknown> => connection.send('exists', [key], key);
  const found: string[] = [];
  for (const part of inParts([...keys.suffixBySlot().values()])) {
    const replies = await Promise.all(part.map((suffix) => exists(keys.stem + suffix)));
    found.push(...part.filter((_, at) => Number(replies[at]) === 1));
  }
  return found;
}

function* inParts(suffixes: string[]): Generator<string[]> {
  for (let at = 0; at < suffixes.length; at += SLOTS_PER_CALL) yield suffixes.slice(at, at + SLOTS_PER_CALL);
}
