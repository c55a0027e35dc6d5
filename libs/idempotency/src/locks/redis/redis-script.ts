import { createHash } from 'node:crypto';

export type Verb = 'claim' | 'read' | 'extend' | 'finish' | 'remove' | 'takeOver';

/**
 * Runs a batch of calls: one key and one value each. The first argument is a JSON array with each call's verb, guard
 * and milliseconds to live, since clients and Redis both pay for every argument.
 *
 * A record is one string: `<owner>:<ttl>:<data>`, or `:<data>` once it is finished. Its key lives for lease + ttl,
 * so the lease runs for as long as the key has more than ttl left, and renewing it rewrites nothing.
 */
export const SCRIPT = `
local call, plan, replies = redis.call, cjson.decode(ARGV[1]), {}

local function describe(key, record)
  if string.byte(record) == 58 then return record end
  return { record, call('PTTL', key) }
end

for index, key in ipairs(KEYS) do
  local at = index * 3
  local verb, guard, lifetime, value = plan[at - 2], plan[at - 1], plan[at], ARGV[index + 1]
  local reply = 0

  if verb == 'claim' or verb == 'read' then
    local record = call('GET', key)
    if record then
      reply = describe(key, record)
    elseif verb == 'claim' then
      call('SET', key, value, 'PX', lifetime)
    end
  elseif verb == 'takeOver' then
    local record = call('GET', key)
    if record then
      local ttl, start = string.match(record, '^[%w_-]+:(%d+):()')
      start = start or (string.byte(record) == 58 and 2 or 1)
      if string.sub(record, start) == guard and not (ttl and call('PTTL', key) > tonumber(ttl)) then
        call('SET', key, value, 'PX', lifetime)
        reply = 1
      end
    end
  elseif string.sub(call('GETRANGE', key, '0', '127'), 1, #guard) == guard then
    if verb == 'finish' then
      call('SET', key, value, 'PX', lifetime)
    elseif verb == 'extend' then
      if value ~= '' then call('APPEND', key, value) end
      call('PEXPIRE', key, lifetime)
    else
      call('DEL', key)
    end
    reply = 1
  end

  replies[index] = reply
end
return replies
`;

export const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');
