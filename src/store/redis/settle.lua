#!lua
-- Admits and adds for a batch of orders, as algorithm::settle does. It returns the time and the
-- state that each charge found; waits and answers are worked out from those in Rust.
-- wire.rs packs the forms and the orders. KEYS has one key for each charge.
-- The first line makes a replica, or a server out of memory, refuse before anything runs.

local pack, unpack_at, unpack, call = struct.pack, struct.unpack, unpack, redis.call
local LEAKY, FIXED = 1, 2
local TAKE, REFUND = 0, 2
local REQUIRED, OPTIONAL = -1, -2
local PEEK, REFUSE = 1, 2
local IF_IT_FITS = 0
local SLIDING_SLICES = 11
-- Below EXACT, `%` is exact too.
local EXACT, MAX_WAIT, FRESH = 2 ^ 52, 2 ^ 51, '\0'
-- A value is its length in doubles, when it was written, then stamp, units and drops for a
-- level, or the newest slice's end and the counts for a window.
local LEVEL, ONE_SLICE, ALL_SLICES = '<Bdddd', '<Bddd', '<Bddddddddddddd'

local packed, orders, keys = ARGV[1], ARGV[2], KEYS
local now, extra_life, at = unpack_at('<dd', packed)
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

-- What each key held before the batch, and then what its charge found.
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

local function checked(key, value)
  if not value or #value < 25 then return FRESH end
  local length, written = unpack_at('<Bd', value)
  if #value ~= 1 + 8 * length then return FRESH end
  if written > now then
    -- The clock went back. Moving the state with it keeps the bucket from standing still.
    value = pack('<Bdd', length, now, unpack_at('<d', value, 10) - (written - now)) .. value:sub(18)
    call('SET', key, value, 'KEEPTTL')
    saved[key] = value
  end
  return value
end

-- Both primitives return whether the charge fits and a leaky bucket's wait for its slot.
-- They change nothing while `passes` is nil.

local function level(key, value, charge, passes, leaves_in)
  local algorithm, action, cost, most, ceiling, period, count, max_delay = unpack(charge, 1, 8)
  local leaky, stamp, units, drops = algorithm == LEAKY, now, 0, 0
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
    local left = (part + drops) % count
    slot = whole + (part + drops - left) / count + (left > 0 and 1 or 0)
    slot = math.min(math.min(slot, MAX_WAIT) + (stamp - now), MAX_WAIT)
  end
  local fits = (ahead < most or ahead == most and ahead_drops == 0) and slot <= max_delay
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

local function slices(key, value, charge, passes)
  local algorithm, action, cost, most, ceiling, step, origin, into_age = unpack(charge, 1, 8)
  local sliding = algorithm ~= FIXED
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
    ends = now - (now - origin) % step + step
  end
  value = pack(sliding and ALL_SLICES or ONE_SLICE, 2 + length, now, ends, unpack(counts))
  save(key, value, ends - now + (length - 1) * step)
end

-- A form is its four numbers, then its charges. Lists are cheaper to make than tables of names.
local forms, numbers, fitted, done = {}, { orders:byte(1, -1) }, {}, 0
for order = 1, #numbers do
  local form = forms[numbers[order]]
  if not form then
    form = { unpack_at('<BI4dd', packed, at) }
    at = form[5]
    for index = 1, form[2] do
      local charge = { unpack_at('<BBddddddBi4', packed, at) }
      form[4 + index], at = charge, charge[11]
    end
    forms[#forms + 1] = form
  end
  local mode, charges, leaves_in, lapses = form[1], form[2], form[3], form[4]
  for index = done + 1, done + charges do
    local key = keys[index]
    found[index] = saved[key] or checked(key, found[index])
  end

  if mode ~= PEEK and now < lapses then
    local admitted = mode ~= REFUSE
    if admitted and charges == 1 then
      fitted[1] = IF_IT_FITS -- a lone charge needs no separate check
    elseif admitted then
      local group, group_fits, quota_open = nil, false, false
      for index = 1, charges do
        local charge, fits, slot = form[4 + index], true, 0
        local algorithm, action, cost, paces, role = charge[1], charge[2], charge[3], charge[9], charge[10]
        if action ~= REFUND then
          fits, slot = (algorithm < FIXED and level or slices)(keys[done + index], found[done + index], charge)
        end
        fitted[index] = fits
        if fits and paces == 1 and cost > 0 and slot > leaves_in then leaves_in = slot end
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
      local charge, key = form[4 + index], keys[done + index]
      local primitive = charge[1] < FIXED and level or slices
      primitive(key, saved[key] or found[done + index], charge, admitted and fitted[index], leaves_in)
    end
  end
  done = done + charges
end
return pack('<d', now) .. table.concat(found, '', 1, done)
