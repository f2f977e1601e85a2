-- Keeps a list of notes in the hash KEYS[1], timed by the server's clock. A field is a note's name,
-- and its value the end in milliseconds, a space and the text. With ARGV = name, milliseconds, text
-- it sets a note first; 0 milliseconds removes one. It returns name, milliseconds left and text for each.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if ARGV[1] then
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%d ', now + ARGV[2]) .. ARGV[3])
end

local stored, notes, longest = redis.call('HGETALL', KEYS[1]), {}, 0
for at = 1, #stored, 2 do
  local ends, text = stored[at + 1]:match('^(%d+) (.*)$')
  local left = (tonumber(ends) or 0) - now
  if left > 0 then
    notes[#notes + 1] = { stored[at], left, text }
    longest = math.max(longest, left)
  else
    redis.call('HDEL', KEYS[1], stored[at])
  end
end
if ARGV[1] and longest > 0 then redis.call('PEXPIRE', KEYS[1], string.format('%d', longest)) end
return notes
