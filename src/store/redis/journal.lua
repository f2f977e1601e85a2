-- The journal of clients' settings. It runs after notes.lua, which it has as the function `notes`.
--
-- KEYS[1] is the list of lifts. The journal's keys are named after it, so they share its slot and shard:
-- KEYS[1]:journal holds "FIRST LAST", the numbers of its oldest and newest chunk, and KEYS[1]:journal:N
-- holds chunk N behind its mark of 16 hex digits.
--
-- read NUMBER MARK BYTES    returns the time, whether it starts over, the number of the last chunk
--                           returned, the chunks, and if that was the newest, the lifts in a list
-- append CHUNK [NOTE]...    each note is a name, milliseconds and a text, for the list of lifts
-- shorten NUMBER MARK       drops up to 100 chunks before that one, and returns how many

local head = KEYS[1] .. ':journal'
local first, last = (redis.call('MGET', head)[1] or '1 0'):match('^(%d+) (%d+)$')
first, last = tonumber(first), tonumber(last)

local function key(number) return head .. string.format(':%d', number) end
local function chunk(number) return redis.call('MGET', key(number))[1] end
local function set_head() redis.call('SET', head, string.format('%d %d', first, last)) end

if ARGV[1] == 'append' then
  last = last + 1
  redis.call('SET', key(last), ARGV[2])
  set_head()
  for at = 3, #ARGV, 3 do notes({ ARGV[at], ARGV[at + 1], ARGV[at + 2] }) end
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

local chunks, room = {}, tonumber(ARGV[4])
if not is_known then number = first - 1 end
while number < last and room > 0 do
  number = number + 1
  local found = chunk(number)
  if found then chunks[#chunks + 1], room = found, room - #found end
end
return { redis.call('TIME'), is_known and 0 or 1, number, chunks, number == last and { notes({}) } or {} }
