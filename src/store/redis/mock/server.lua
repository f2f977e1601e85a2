-- As much of Valkey as our scripts use. It returns the function that executes one command.
-- A mistake in a script is not answered but raised, so that it fails the test.

local pack, unpack_at, pack_message, unpack_message, sha1, shard_count = ...
-- A key is a table of its `value`, and perhaps when it `ends`, in microseconds.
local shards, scripts, keys, now = {}, {}

local function find(key)
  local found = keys[key]
  if found and not (found.ends and found.ends < now) then return found end
end

local function in_milliseconds(life)
  assert(tostring(life):match('^[1-9]%d*$'), 'invalid expire time')
  return now + life * 1000
end

local commands = {}

function commands.TIME() return { tostring(math.floor(now / 1e6)), tostring(now % 1e6) } end

function commands.MGET(...)
  local values = { ... }
  for at, key in ipairs(values) do values[at] = (find(key) or {}).value or false end
  return values
end

function commands.SET(key, value, option, life)
  local ends = option == 'KEEPTTL' and (find(key) or {}).ends or option == 'PX' and in_milliseconds(life)
  keys[key] = { value = tostring(value), ends = ends }
  return { ok = 'OK' }
end

function commands.MSETEX(count, ...)
  local words = { ... }
  for at = 1, 2 * count, 2 do commands.SET(words[at], words[at + 1], unpack(words, 2 * count + 1)) end
  return 1
end

function commands.DEL(...)
  local count = 0
  for _, key in ipairs({ ... }) do count, keys[key] = count + (find(key) and 1 or 0), nil end
  return count
end

function commands.PEXPIRE(key, life, option)
  local found, ends = find(key), in_milliseconds(life)
  if not found or option == 'GT' and ends <= (found.ends or math.huge) then return 0 end
  found.ends = ends
  return 1
end

function commands.HSET(key, field, value)
  keys[key] = find(key) or { value = {} }
  keys[key].value[field] = value
end

function commands.HDEL(key, field) commands.HSET(key, field, nil) end

function commands.HGETALL(key)
  local list = {}
  for field, value in pairs((find(key) or {}).value or {}) do list[#list + 1], list[#list + 2] = field, value end
  return list
end

local function call(name, ...) return assert(commands[name], 'the mock has no ' .. name)(...) end

struct, cmsgpack = { pack = pack, unpack = unpack_at }, { pack = pack_message, unpack = unpack_message }
redis = { call = call, pcall = call, REDIS_VERSION_NUM = 0x070204 }
function redis.error_reply(text) return { err = text } end

local function encode(value)
  if type(value) == 'number' then return string.format(':%d\r\n', value) end
  if type(value) == 'string' then return '$' .. #value .. '\r\n' .. value .. '\r\n' end
  if not value then return '$-1\r\n' end
  if value.err then return '-' .. value.err .. '\r\n' end
  local parts = {}
  for at, part in ipairs(value) do parts[at] = encode(part) end
  return '*' .. #parts .. '\r\n' .. table.concat(parts)
end

local function evaluate(words)
  local name, source, key_count = words[1], words[2], tonumber(words[3])
  -- Some hosted services do this.
  if key_count == 0 then return { err = 'ERR Lua scripts without any input keys are not supported.' } end
  if name == 'EVAL' and not scripts[source] then
    scripts[source] = assert(loadstring(source, 'script'))
    scripts[sha1(source)] = scripts[source]
  end
  if not scripts[source] then return { err = 'NOSCRIPT No matching script.' } end
  KEYS, ARGV = { unpack(words, 4, 3 + key_count) }, { unpack(words, 4 + key_count) }
  local shard = KEYS[1]:match('(.)}'):byte() % shard_count
  shards[shard] = shards[shard] or {}
  keys = shards[shard]
  return scripts[source]()
end

return function(words, time)
  now = time
  if words[1] == 'FLUSHALL' then
    shards = {}
  elseif words[1] == 'SCRIPT' then
    scripts = {}
  else
    return encode(evaluate(words))
  end
  return '+OK\r\n'
end
