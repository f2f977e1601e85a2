-- Settles a batch of requests, as algorithm::settle does. Waits and answers are worked out in Rust,
-- from the states that this returns. wire.rs writes the arguments and reads the reply.
--
-- KEYS     keys that only route the call, then each request's keys: one for each of its charges,
--          then those of its open reports
-- ARGV[1]  the time (0 for the server's), extra life for keys, the number of routing keys, then
--          each distinct list of charges: the fields of LIST, then those of CHARGE for each charge
-- ARGV[2]  one byte for each request: the number of its list
-- Reply    the time, each request's verdict as one byte, then the state that each key had
--
-- Lists are cheaper to make than tables with named fields, so these are read by position:
--
-- LIST     1 mode   2 charges   3 keys   4 the time from which it is not applied
-- CHARGE   1 kind   2 action   3 cost   4 the most in use at which it fits   5 ceiling
--            for a level:    6 period   7 count    8 longest delay      9 highest level that counts
--            for a window:   6 step     7 origin   8 age of its slice   9 unused
--          10 role   11 reporting   12 the index of its open reports among the request's keys
local LIST, CHARGE = '<BI4I4d', '<BBdddddddi4BI4'
local CHARGE_COUNT, FIRST_CHARGE = 2, 5
local KIND, ROLE, REPORTING, REPORTS_KEY = 1, 10, 11, 12

local SETTLE, REFUSE, RESET = 0, 2, 3 -- mode 1 only reads
local TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, SLIDING_WINDOW = 0, 1, 2, 3
local TAKE, OVERDRAW, REFUND = 0, 1, 2
local REQUIRED, OPTIONAL = -1, -2 -- any other role is a quota group
local OPENS, CLOSES = 1, 2
local IF_IT_FITS = 0
local SLIDING_SLICES, REPORT_STEP = 11, 81818181
-- Below EXACT, `%` is exact too.
local EXACT, MAX_WAIT, FRESH = 2 ^ 52, 2 ^ 51, '\0'
-- A value is its length in doubles, when it was written, then stamp, units and drops for a
-- level, or the newest slice's end and the counts for a window.
local LEVEL, ONE_SLICE, ALL_SLICES = '<Bdddd', '<Bddd', '<Bddddddddddddd'

local pack, unpack_at, unpack, call = struct.pack, struct.unpack, unpack, redis.call
local packed, keys = ARGV[1], KEYS
local now, extra_life, routing_keys, at = unpack_at('<ddB', packed)
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- floor(a * b / divisor) and the remainder, exact although the product may not fit a double.
local function scale(a, b, divisor)
  local product = a * b
  if product < EXACT then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  elseif product / divisor > 1.5 * EXACT then
    return 1.5 * EXACT, 0 -- above every ceiling and wait
  end
  local a_remainder = math.fmod(a, divisor)
  local a_quotient, quotient, remainder, bit = (a - a_remainder) / divisor, 0, 0, EXACT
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

-- In milliseconds, and odd: early Redis 7.2 passes a round number on as 1e+8, which SET refuses.
local function lifetime(micros)
  local life = (micros < MAX_WAIT and micros or MAX_WAIT) / 1000 + extra_life
  return life - life % 2 + 1
end

-- What each key held before the batch, and then what its request found.
local found = {}
for first = 1, #keys, 4000 do -- unpack is limited by Lua's stack
  local values = call('MGET', unpack(keys, first, math.min(first + 3999, #keys)))
  if first == 1 then
    found = values -- nearly always the only part, so it is not copied
  else
    for offset = 1, #values do found[first + offset - 1] = values[offset] end
  end
end

local saved = {}

local function save(key, value, micros)
  saved[key] = value
  call('SET', key, value, 'PX', lifetime(micros))
end

-- Keeps the key's life, which a slower limit may have set.
local function overwrite(key, value)
  saved[key] = value
  call('SET', key, value, 'KEEPTTL')
end

local function delete(key)
  saved[key] = FRESH
  call('DEL', key)
end

local function checked(key, value)
  if not value or #value < 25 then return FRESH end
  local length, written = unpack_at('<Bd', value)
  if #value ~= 1 + 8 * length then return FRESH end
  if written > now then
    -- The clock went back. Moving the state with it keeps the bucket from standing still.
    value = pack('<Bdd', length, now, unpack_at('<d', value, 10) - (written - now)) .. value:sub(18)
    overwrite(key, value)
  end
  return value
end

local function lengthen(key, micros)
  if redis.REDIS_VERSION_NUM then -- GT came with this field, in Redis 7
    call('PEXPIRE', key, lifetime(micros), 'GT')
  elseif call('PTTL', key) < lifetime(micros) then
    call('PEXPIRE', key, lifetime(micros))
  end
end

-- `level` and `slices` return whether the charge fits. They change nothing while `passes` is nil.

local function level(key, value, charge, passes, is_report)
  local kind, action, cost, most, ceiling, period, count, max_delay, max_level = unpack(charge, 1, 9)
  local leaky, stamp, units, drops, held_by_larger_limit = kind == LEAKY_BUCKET, now, 0, 0, false
  if #value == 33 then
    stamp, units, drops = unpack_at('<ddd', value, 10)
    if action == REFUND then
      if passes ~= nil and cost > 0 and not leaky then
        if units < cost then units, drops = cost, 0 end
        overwrite(key, pack(LEVEL, 4, now, stamp, units - cost, drops))
      end
      return true
    end
    if units > max_level or units == max_level and drops > 0 then
      units, drops, held_by_larger_limit = max_level, 0, now < stamp + period
    end
    if now > stamp then
      local whole, part = scale(now - stamp, count, period)
      stamp, units, drops = now, units - whole, drops - part
      if drops < 0 then units, drops = units - 1, drops + period end
      if units < 0 then units, drops = 0, 0 end
    end
  elseif action == REFUND then
    return true
  end

  local ahead, ahead_drops, slot = units, drops, 0
  if leaky and count > 0 then
    local whole, part = scale(stamp - now, count, period)
    ahead, ahead_drops = units + whole, drops + part
    if ahead_drops >= period then ahead, ahead_drops = ahead + 1, ahead_drops - period end
    whole, part = scale(units, period, count)
    local left = (part + drops) % count
    slot = whole + (part + drops - left) / count + (left > 0 and 1 or 0)
    slot = math.min(math.min(slot, MAX_WAIT) + (stamp - now), MAX_WAIT)
  end
  local fits = (ahead < most or ahead == most and ahead_drops == 0) and slot <= max_delay
  if passes == nil then return fits end

  if passes == IF_IT_FITS then passes = fits end
  local records = cost > 0 and (passes or is_report or action == OVERDRAW) and not held_by_larger_limit
  if records and units < ceiling then
    units = units + cost
    if units >= ceiling then units, drops = ceiling, 0 end
  end
  local life = count > 0 and (units * period + drops) / count + (stamp - now) or 0
  if records then
    save(key, pack(LEVEL, 4, now, stamp, units, drops), life)
  elseif not fits and value ~= FRESH then
    lengthen(key, life) -- a lowered rate drains for longer
  end
  return fits
end

local function slices(key, value, charge, passes, is_report)
  local kind, action, cost, most, ceiling, step, origin, into_age = unpack(charge, 1, 8)
  local sliding = kind == SLIDING_WINDOW
  local length = sliding and SLIDING_SLICES or 1
  local counts, total, ends = sliding and { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 } or { 0 }, 0, nil
  if #value == 17 + 8 * length then
    local stored = { unpack_at(sliding and ALL_SLICES or ONE_SLICE, value) }
    local since = now - stored[3]
    local passed = since < 0 and 0 or (since - since % step) / step + 1
    if passed < length then
      ends = stored[3] + passed * step
      for age = passed + 1, length do
        local count = stored[3 + age - passed]
        counts[age], total = count, total + count
      end
    end
  end
  local fits = total <= most or action == REFUND
  if passes == nil then return fits, total end
  if passes == IF_IT_FITS then passes = fits end
  if cost == 0 or action == TAKE and not passes and not is_report then return fits end

  if action == REFUND then
    if total == 0 then return fits end
    for age = 1 + into_age, length do
      local taken = math.min(cost, counts[age])
      counts[age], cost = counts[age] - taken, cost - taken
    end
  elseif total < ceiling then
    counts[1 + into_age] = counts[1 + into_age] + math.min(cost, ceiling - total)
  end
  if not ends then
    ends = now - (now - origin) % step + step
  end
  value = pack(sliding and ALL_SLICES or ONE_SLICE, 2 + length, now, ends, unpack(counts))
  save(key, value, ends - now + (length - 1) * step)
  return fits
end

-- Open reports are counted as in a sliding window whose first slice starts with the first look.
-- With REFUND this closes one, and returns whether there was any.
local function count_report(key, found_value, action)
  local value = saved[key] or found_value
  local charge = { SLIDING_WINDOW, action, 1, 0, EXACT, REPORT_STEP, now, 0 }
  local _, open = slices(key, value, charge)
  if action == REFUND and open == 1 then delete(key) else slices(key, value, charge, true) end
  return open > 0
end

local PRIMITIVES = { [TOKEN_BUCKET] = level, [LEAKY_BUCKET] = level, [FIXED_WINDOW] = slices, [SLIDING_WINDOW] = slices }

local lists = {}
while at <= #packed do
  local list = { unpack_at(LIST, packed, at) }
  at = list[FIRST_CHARGE]
  for index = 1, list[CHARGE_COUNT] do
    local charge = { unpack_at(CHARGE, packed, at) }
    if not PRIMITIVES[charge[KIND]] then return redis.error_reply('UNKNOWNKIND ' .. charge[KIND]) end
    list[FIRST_CHARGE - 1 + index], at = charge, charge[REPORTS_KEY + 1]
  end
  lists[#lists + 1] = list
end

-- Each request's list number is replaced by its verdict, and `done` counts the keys before its own.
local verdicts, fitted, done = { ARGV[2]:byte(1, -1) }, {}, routing_keys
for request = 1, #verdicts do
  local list = lists[verdicts[request]]
  local mode, charges, key_count, lapses = list[1], list[2], list[3], list[4]
  for index = done + 1, done + key_count do
    local key = keys[index]
    found[index] = saved[key] or checked(key, found[index])
    if mode == RESET then delete(key) end
  end

  local admitted = mode == SETTLE
  if admitted and charges == 1 then
    fitted[1] = IF_IT_FITS -- a lone charge needs no separate check
  elseif admitted then
    local group, group_fits, quota_open = nil, false, false
    for index = 1, charges do
      local charge = list[FIRST_CHARGE - 1 + index]
      local fits, role = PRIMITIVES[charge[KIND]](keys[done + index], found[done + index], charge), charge[ROLE]
      fitted[index] = fits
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

  if mode == SETTLE or mode == REFUSE and now < lapses then
    for index = 1, charges do
      local charge, key = list[FIRST_CHARGE - 1 + index], keys[done + index]
      local reporting, reports = charge[REPORTING], done + 1 + charge[REPORTS_KEY]
      local is_report = reporting == CLOSES and count_report(keys[reports], found[reports], REFUND)
      local passes = admitted and fitted[index]
      local fits = PRIMITIVES[charge[KIND]](key, saved[key] or found[done + index], charge, passes, is_report)
      if passes == IF_IT_FITS then admitted = fits or charge[ROLE] == OPTIONAL end
      if reporting == OPENS and admitted then count_report(keys[reports], found[reports], OVERDRAW) end
    end
  end
  verdicts[request], done = admitted and 1 or 0, done + key_count
end
return pack('<d', now) .. string.char(unpack(verdicts)) .. table.concat(found, '', routing_keys + 1, done)
