-- Keeps a list of notes in the hash KEYS[1], timed by the server's clock. A field is a note's name,
-- and its value the end in milliseconds, a space and the text. ARGV has a name, milliseconds and a
-- text for each note to set first; 0 milliseconds removes one. It returns name, milliseconds left and
-- text for each, in one flat list, as some proxies cannot pass on a nested one.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Reading comes first, so that a user who may not read fails before anything is written.
local stored, values = redis.call('HGETALL', KEYS[1]), {}
for at = 1, #stored, 2 do values[stored[at]] = stored[at + 1] end
for at = 1, #ARGV, 3 do
  values[ARGV[at]] = string.format('%d ', now + ARGV[at + 1]) .. ARGV[at + 2]
  redis.call('HSET', KEYS[1], ARGV[at], values[ARGV[at]])
end

local notes, longest = {}, 0
for name, value in pairs(values) do
  local ends, text = value:match('^(%d+) (.*)$')
  local left, last = (tonumber(ends) or 0) - now, #notes
  if left > 0 then
    notes[last + 1], notes[last + 2], notes[last + 3] = name, left, text
    longest = math.max(longest, left)
  else
    redis.call('HDEL', KEYS[1], name)
  end
end
if ARGV[1] and longest > 0 then redis.call('PEXPIRE', KEYS[1], string.format('%d', longest)) end
return notes
