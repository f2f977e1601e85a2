-- The journal of clients' settings. It runs after notes.lua, which it has as the function `notes`.
--
-- KEYS[1] is the list of lifts. The journal's keys are named after it, so they share its slot and shard:
-- KEYS[1]:journal holds "FIRST LAST", the numbers of its oldest and newest chunk, and KEYS[1]:journal:N
-- holds chunk N behind its mark of 16 hex digits.
--
-- read NUMBER MARK BYTES    returns one flat list: the time, whether it starts over, whether it reaches
--                           the end, the number of its last chunk, how many it has, the chunks, and at
--                           the end the lifts
-- append CHUNK [NOTE]...    each note is a name, milliseconds and a text, for the list of lifts
-- shorten NUMBER MARK       drops up to 100 chunks before that one, and returns how many

local head = KEYS[1] .. ':journal'
local first, last = (redis.call('MGET', head)[1] or '1 0'):match('^(%d+) (%d+)$')
first, last = tonumber(first), tonumber(last)

local function key(number) return head .. string.format(':%d', number) end
local function chunk(number) return redis.call('MGET', key(number))[1] end
local function set_head() redis.call('SET', head, string.format('%d %d', first, last)) end

if ARGV[1] == 'append' then
  if #ARGV > 2 then notes({ unpack(ARGV, 3) }) end
  last = last + 1
  redis.call('SET', key(last), ARGV[2])
  set_head()
  return 0
end

local number = tonumber(ARGV[2])
local is_known = number >= first and number <= last and (chunk(number) or ''):sub(1, 16) == ARGV[3]

if ARGV[1] == 'shorten' then
  local dropped = is_known and math.min(number - first, 100) or 0
  for old = first, first + dropped - 1 do redis.call('DEL', key(old)) end
  first = first + dropped
  if dropped > 0 then set_head() end
  return dropped
end

local time, room, at = redis.call('TIME'), tonumber(ARGV[4]), is_known and number or first - 1
local reply = { time[1] * 1e6 + time[2], is_known and 0 or 1, 0, number, 0 }
local IS_LAST, NUMBER, CHUNKS = 3, 4, 5
while at < last and room > 0 do
  at = at + 1
  local found = chunk(at) -- a full store may have evicted it
  if found then
    reply[NUMBER], reply[CHUNKS], reply[#reply + 1], room = at, reply[CHUNKS] + 1, found, room - #found
  end
end
if at == last then
  reply[IS_LAST] = 1
  for _, field in ipairs(notes({})) do reply[#reply + 1] = field end
end
return reply
