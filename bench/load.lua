-- wrk script. Arguments: the body, the keys' prefix, and how many different keys to go through.
local head, tail, keys
local sent = 0

function init(args)
  local body = args[1]
  -- A client sends no key to a route that takes none.
  local header = wrk.path == '/unprotected' and 'X-Request-Id' or 'Idempotency-Key'
  local whole = wrk.format('POST', nil, { ['Content-Type'] = 'application/json', [header] = args[2] .. '-@@' }, body)
  local at = whole:find('@@', 1, true)
  head, tail, keys = whole:sub(1, at - 1), whole:sub(at + 2), tonumber(args[3])
end

function request()
  sent = sent + 1
  return head .. (sent % keys) .. tail
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('RESULT %d %d %d %d %d', summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
