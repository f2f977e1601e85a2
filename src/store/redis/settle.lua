#!lua
-- Admits and adds for a batch of orders, as algorithm::settle does. It returns the time and the
-- state that each charge found; waits and answers are worked out from those in Rust.
-- wire.rs packs ARGV[1]. KEYS has one key for each charge.
-- The first line makes a replica, or a server out of memory, refuse before anything runs.

local pack, unpack_at, fmod, call = struct.pack, struct.unpack, math.fmod, redis.call
local LEAKY, FIXED = 1, 2
local TAKE, REFUND = 0, 2
local REQUIRED, OPTIONAL = -1, -2
local PEEK, REFUSE = 1, 2
local IF_IT_FITS = 0
local CHARGE_BYTES, SLIDING_SLICES = 63, 11
local EXACT, LONGEST_WAIT, FRESH = 2 ^ 53, 2 ^ 51, '\0'
-- A value is its length in doubles, when it was written, then stamp, units and drops for a
-- level, or the newest slice's end and the counts for a window.
local LEVEL, ONE_SLICE, ALL_SLICES = '<Bdddd', '<Bddd', '<Bddddddddddddd'

local batch, keys = ARGV[1], KEYS
local now, extra_life, at = unpack_at('<dd', batch)
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- floor(a * b / divisor) and the remainder, exact although the product may not fit a double.
local function scale(a, b, divisor)
  local product = a * b
  if product < EXACT then
    local remainder = fmod(product, divisor)
    return (product - remainder) / divisor, remainder
  elseif product / divisor > 0.75 * EXACT then
    return 0.75 * EXACT, 0 -- above every ceiling and wait
  end
  local a_remainder = fmod(a, divisor)
  local a_quotient, quotient, remainder, bit = (a - a_remainder) / divisor, 0, 0, EXACT / 2
  while bit >= 1 do
    quotient, remainder = quotient * 2, remainder * 2
    if b >= bit then
      b, quotient, remainder = b - bit, quotient + a_quotient, remainder + a_remainder
    end
    while remainder >= divisor do
      quotient, remainder = quotient + 1, remainder - divisor
    end
    bit = bit / 2
  end
  return quotient, remainder
end

local function lifetime(micros)
  if micros > LONGEST_WAIT then micros = LONGEST_WAIT end
  return string.format('%d', micros / 1000 + extra_life)
end

local values = {}

local function save(key, value, micros)
  values[key] = value
  call('SET', key, value, 'PX', lifetime(micros))
end

for first = 1, #keys, 4000 do -- unpack is limited by Lua's stack
  local found = call('MGET', unpack(keys, first, math.min(first + 3999, #keys)))
  for offset = 1, #found do
    local key, value = keys[first + offset - 1], found[offset]
    if not value or #value < 25 or #value ~= 1 + 8 * value:byte() then
      value = FRESH
    else
      local length, written, anchor = unpack_at('<Bdd', value)
      if written > now then
        -- The clock went back. Moving the state with it keeps the bucket from standing still.
        value = pack('<Bdd', length, now, anchor - (written - now)) .. value:sub(18)
        call('SET', key, value, 'KEEPTTL')
      end
    end
    values[key] = value
  end
end

-- Both primitives return whether the charge fits and a leaky bucket's wait for its slot.
-- They change nothing while `passes` is nil.

local function level(key, passes, leaves_in, leaky, action, most, cost, ceiling, count, period, patience)
  local value, stamp, units, drops = values[key], now, 0, 0
  if #value == 33 then
    stamp, units, drops = unpack_at('<ddd', value, 10)
    if units >= ceiling then units, drops = ceiling, 0 end
    if now > stamp then
      local whole, part = scale(now - stamp, count, period)
      stamp, units, drops = now, units - whole, drops - part
      if drops < 0 then units, drops = units - 1, drops + period end
      if units < 0 then units, drops = 0, 0 end
    end
  end

  local ahead, ahead_drops, slot = units, drops, 0
  if leaky and count > 0 then
    local whole, part = scale(stamp - now, count, period)
    ahead, ahead_drops = units + whole, drops + part
    if ahead_drops >= period then ahead, ahead_drops = ahead + 1, ahead_drops - period end
    whole, part = scale(units, period, count)
    local left = fmod(part + drops, count)
    slot = whole + (part + drops - left) / count + (left > 0 and 1 or 0)
    slot = math.min(math.min(slot, LONGEST_WAIT) + (stamp - now), LONGEST_WAIT)
  end
  local fits = (ahead < most or ahead == most and ahead_drops == 0) and slot <= patience
  if passes == nil then return fits, slot end

  if passes == IF_IT_FITS then passes = fits end
  local applies = cost > 0 and (passes or action ~= TAKE)
  if applies and action ~= REFUND then
    if leaky and passes and leaves_in > slot then stamp, units, drops = now + leaves_in, 0, 0 end
    units = units + cost
    if units >= ceiling then units, drops = ceiling, 0 end
  elseif applies and not leaky then
    units = units - cost
    if units < 0 then units, drops = 0, 0 end
  end
  local life = count > 0 and (units * period + drops) / count + (stamp - now) or 0
  if applies then
    save(key, pack(LEVEL, 4, now, stamp, units, drops), life)
  elseif not fits and value ~= FRESH then
    call('PEXPIRE', key, lifetime(life), 'GT') -- a lowered rate drains for longer
  end
end

local function slices(key, passes, into_age, sliding, action, most, cost, ceiling, origin, step)
  local value, length = values[key], sliding and SLIDING_SLICES or 1
  local counts, total, ends = sliding and { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 } or { 0 }, 0, nil
  if #value == 17 + 8 * length then
    local stored = { unpack_at(sliding and ALL_SLICES or ONE_SLICE, value) }
    local since = now - stored[3]
    local passed = since < 0 and 0 or (since - fmod(since, step)) / step + 1
    if passed < length then
      ends = stored[3] + passed * step
      for age = passed + 1, length do
        local count = stored[3 + age - passed]
        counts[age], total = count, total + count
      end
    end
  end
  local fits = total <= most
  if passes == nil then return fits, 0 end
  if passes == IF_IT_FITS then passes = fits end
  if cost == 0 or action == TAKE and not passes then return end

  if action == REFUND then
    local owed = cost + math.max(total - ceiling, 0)
    for age = 1, length do
      local taken = math.min(owed, counts[age])
      counts[age], owed = counts[age] - taken, owed - taken
    end
  elseif total < ceiling then
    counts[1 + into_age] = counts[1 + into_age] + math.min(cost, ceiling - total)
  end
  if not ends then
    local into = fmod(now - origin, step)
    ends = now - into + (into < 0 and 0 or step)
  end
  value = pack(sliding and ALL_SLICES or ONE_SLICE, 2 + length, now, ends, unpack(counts))
  save(key, value, ends - now + (length - 1) * step)
end

local function visit(key, position, passes, leaves_in, into_age)
  local algorithm, action, paces, role, most, cost, ceiling, count, period, patience, origin =
    unpack_at('<BBBi4ddddddd', batch, position)
  local fits, slot
  if algorithm < FIXED then
    fits, slot = level(key, passes, leaves_in, algorithm == LEAKY, action, most, cost, ceiling, count, period, patience)
  else
    fits, slot = slices(key, passes, into_age, algorithm ~= FIXED, action, most, cost, ceiling, origin, period)
  end
  if action == REFUND then return true, 0, role end
  return fits, fits and paces == 1 and cost > 0 and slot or 0, role
end

local found, fitted, done = { pack('<d', now) }, {}, 0
while at <= #batch do
  local mode, charges, leaves_in, lapses
  mode, charges, leaves_in, lapses, at = unpack_at('<BI4dd', batch, at)
  for index = done + 1, done + charges do found[index + 1] = values[keys[index]] end

  if mode ~= PEEK and now < lapses then
    -- A refused order waits for no slot. Its offset is the age of the slice that it counts in.
    local admitted, into_age = mode ~= REFUSE, mode == REFUSE and leaves_in or 0
    if admitted and charges == 1 then
      fitted[1] = IF_IT_FITS -- a lone charge needs no separate check
    elseif admitted then
      local group, group_fits, quota_open = nil, false, false
      for index = 1, charges do
        local fits, slot, role = visit(keys[done + index], at + (index - 1) * CHARGE_BYTES)
        fitted[index] = fits
        if slot > leaves_in then leaves_in = slot end
        if role == REQUIRED then
          admitted = admitted and fits
        elseif role == group then
          group_fits = group_fits and fits
        elseif role ~= OPTIONAL then
          group, group_fits, quota_open = role, fits, quota_open or group_fits
        end
      end
      admitted = admitted and (not group or quota_open or group_fits)
    end
    for index = 1, charges do
      visit(keys[done + index], at + (index - 1) * CHARGE_BYTES, admitted and fitted[index], leaves_in, into_age)
    end
  end
  done, at = done + charges, at + charges * CHARGE_BYTES
end
return table.concat(found)
