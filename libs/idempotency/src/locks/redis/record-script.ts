import { LuaScript } from './lua-script.js';

export type Verb = 'claim' | 'read' | 'peek' | 'describe' | 'extend' | 'unlock' | 'finish' | 'remove' | 'takeOver';

/** Nothing or no, yes, a finished record, any other record, or this call's own error. */
export type Reply = 0 | 1 | string | [record: string, timeToLive: number] | [error: string];

/**
 * Runs a batch of calls.
 *
 * - KEYS: one record for each call, and then the index of unfinished records.
 * - ARGV: one value for each call, and then a JSON array with each call's verb, guard and milliseconds to live, since
 *   clients and Redis both pay for every argument. A last element, if any, asks for `INFO replication` and names the
 *   primaries that miss a replica.
 * - It returns one reply for each call, and then that INFO, if it was asked for and the batch has a write.
 *
 * A record is one string: `<owner>:<ttl>:<data>`, or `:<data>` once it is finished. Its key lives for lease + ttl,
 * so the lease runs for as long as the key has more than ttl left, and renewing it rewrites nothing.
 */
export const RECORD_SCRIPT = new LuaScript<Reply[]>(`
local call, count = redis.call, #KEYS - 1
local index, plan = KEYS[count + 1], cjson.decode(ARGV[count + 1])
local COLON, MISSING_REPLICA = 58, 'NOREPLICAS Redis has lost a replica, and may have been replaced as the primary'
local replies, claimed, ended, longest = {}, {}, {}, nil
local isPrepared, refusal, missesReplica, now

-- Before the first write, finds out whether this server takes new records. Neither ZADD nor ZREM changes anything.
local function prepare()
  isPrepared = true
  local distrusted = plan[count * 3 + 1]
  if distrusted then
    local info = redis.pcall('INFO', 'replication')
    info = type(info) == 'string' and info or ''
    local id = distrusted ~= '' and string.match(info, 'master_replid:(%x+)')
    missesReplica = id and string.find(distrusted, id, 1, true)
    replies[count + 1] = info
  end
  local probe = redis.pcall('ZADD', index, 'XX', '0', '')
  refusal = type(probe) == 'table' and probe.err or missesReplica and MISSING_REPLICA
  -- A full Redis lets a script go on once it has begun to write, so operations that have begun can end.
  if refusal then redis.pcall('ZREM', index, '') end
end

local function timeOfBatch()
  if not now then
    local time = call('TIME')
    now = time[1] .. string.sub('00000' .. time[2], -6)
  end
  return now
end

local function keepIndexFor(lifetime)
  if lifetime ~= longest and (not longest or tonumber(lifetime) > tonumber(longest)) then longest = lifetime end
end

local function isLocked(record, timeToLive)
  local ttl = string.match(record, '^[%w_-]+:(%d+):')
  return ttl and timeToLive > tonumber(ttl)
end

local function owns(key, guard)
  return string.sub(call('GETRANGE', key, '0', '127'), 1, #guard) == guard
end

local verbs = {}

function verbs.read(key)
  local record = call('GET', key)
  if not record then return 0 end
  return string.byte(record) == COLON and record or { record, call('PTTL', key) }
end

function verbs.peek(key)
  local head = call('GETRANGE', key, '0', '1023')
  if string.byte(head) == COLON then return #head < 1024 and head or call('GET', key) end
  local timeToLive = call('PTTL', key)
  return isLocked(head, timeToLive) and { head, timeToLive } or verbs.read(key)
end

-- For the list. It drops the entry of a record that has expired, or that was ended without a word to the index.
function verbs.describe(key)
  local head = redis.pcall('GETRANGE', key, '0', '159')
  head = type(head) == 'string' and string.match(head, '^[%w_-]+:%d+:')
  if head then return { head, call('PTTL', key) } end
  ended[#ended + 1] = key
  return 0
end

function verbs.claim(key, _, value, lifetime)
  if refusal then
    local record = verbs.peek(key)
    return record == 0 and { refusal } or record
  end
  if not call('SET', key, value, 'NX', 'PX', lifetime) then return verbs.peek(key) end
  claimed[#claimed + 1] = timeOfBatch()
  claimed[#claimed + 1] = key
  keepIndexFor(lifetime)
  return 0
end

function verbs.takeOver(key, seen, value, lifetime)
  if missesReplica then return { MISSING_REPLICA } end
  local record = call('GET', key)
  if not record or isLocked(record, call('PTTL', key)) then return 0 end
  local start = string.match(record, '^[%w_-]+:%d+:()') or (string.byte(record) == COLON and 2 or 1)
  if string.sub(record, start) ~= seen then return 0 end
  call('ZADD', index, 'NX', timeOfBatch(), key)
  call('SET', key, value, 'PX', lifetime)
  for at = #ended, 1, -1 do
    if ended[at] == key then table.remove(ended, at) end
  end
  keepIndexFor(lifetime)
  return 1
end

function verbs.unlock(key, guard, entry, lifetime)
  if not owns(key, guard) then return 0 end
  if entry ~= '' then call('APPEND', key, entry) end
  call('PEXPIRE', key, lifetime)
  keepIndexFor(lifetime)
  return 1
end

function verbs.extend(key, guard, entry, lifetime)
  if missesReplica and entry ~= '' then return { MISSING_REPLICA } end
  return verbs.unlock(key, guard, entry, lifetime)
end

function verbs.finish(key, guard, value, lifetime)
  if not owns(key, guard) then return 0 end
  call('SET', key, value, 'PX', lifetime)
  ended[#ended + 1] = key
  return 1
end

function verbs.remove(key, guard)
  if not owns(key, guard) then return 0 end
  call('DEL', key)
  ended[#ended + 1] = key
  return 1
end

local READS = { read = true, peek = true, describe = true }
for at = 1, count do
  local verb = plan[at * 3 - 2]
  if not isPrepared and not READS[verb] then prepare() end
  local ok, reply = pcall(verbs[verb], KEYS[at], plan[at * 3 - 1], ARGV[at], plan[at * 3])
  replies[at] = ok and reply or { type(reply) == 'table' and reply.err or tostring(reply) }
end

if ended[1] then redis.pcall('ZREM', index, unpack(ended)) end
if claimed[1] then call('ZADD', index, unpack(claimed)) end
if longest and call('PTTL', index) < tonumber(longest) then call('PEXPIRE', index, longest) end
return replies
`);
