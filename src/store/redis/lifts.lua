#!lua
-- Keeps the lifts in one hash, KEYS[1], timed by the server's clock. A field is a descriptor's id,
-- and its value the end in milliseconds, a space and a note. With ARGV = id, milliseconds, note it
-- sets a lift first; 0 milliseconds revokes one. It returns id, milliseconds left and note for each.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if ARGV[1] then
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%d ', now + ARGV[2]) .. ARGV[3])
end

local stored, lifts, longest = redis.call('HGETALL', KEYS[1]), {}, 0
for at = 1, #stored, 2 do
  local ends, note = stored[at + 1]:match('^(%d+) (.*)$')
  local left = (tonumber(ends) or 0) - now
  if left > 0 then
    lifts[#lifts + 1] = { stored[at], left, note }
    longest = math.max(longest, left)
  else
    redis.call('HDEL', KEYS[1], stored[at])
  end
end
if ARGV[1] and longest > 0 then redis.call('PEXPIRE', KEYS[1], string.format('%d', longest)) end
return lifts
