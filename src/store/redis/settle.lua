-- Settles a batch of requests, as algorithm::settle does. It reads each key once and writes it at most
-- once, however many requests name it. batch.rs writes the arguments. replay.rs repeats the batch in
-- Rust on the values that this returns, to work out each request's waits and answers.
--
-- KEYS     the distinct keys, perhaps after one that only routes the call
-- ARGV[1]  the fields of HEADING, then each distinct list of charges: the fields of LIST, then those of
--          CHARGE for each charge, and those of ESCALATION after one that may start a block
-- ARGV[2]  a MessagePack array. For each request: the number of its list, then those of its keys,
--          which are one for each charge, and then those of its open reports, leases and offences
-- ARGV[3…] the keys instead, if they lie in several slots of a Cluster node, which KEYS may not
-- Reply    the time, each request's verdict as one byte, then the value that each key had
--
-- Lists are cheaper to make than tables with named fields, so these are read by position.

-- The time (0 for the server's), extra life for keys, and the number of the first key.
local HEADING = '<ddB'
-- A list is plain if each charge is required, on a bucket of its own, and only takes its cost.
local LIST, MODE, IS_PLAIN, CHARGE_COUNT, KEY_COUNT, LAPSES_AT, FIRST_CHARGE = '<BBI4I4d', 1, 2, 3, 4, 5, 6
local CHARGE, LIMIT_BYTES = '<BdddddddBi4BI4BI4', 41
-- First the limit. A level has a period, a count and the highest level that counts. A window has in
-- their place a step, an origin, and the age of the slice that it charges.
local KIND, CEILING, PERIOD, COUNT, MAX_LEVEL, STEP, ORIGIN, AGE = 1, 2, 3, 4, 5, 3, 4, 5
-- A charge fits while at most MOST units are in use, and MOST_DROPS of a further one.
local MOST_DROPS, MOST, COST, ACTION, ROLE = 6, 7, 8, 9, 10
local REPORTING, REPORTS_KEY, EXTRA, EXTRA_KEY = 11, 12, 13, 14
-- Added here: the limit's bytes, which tell equal limits at one comparison.
local LIMIT = 15
-- When offences are forgotten, then the block for each of the first sixteen.
local ESCALATION, BLOCK_STEPS = '<ddddddddddddddddd', 16

local SETTLE, REFUSE, RESET = 0, 2, 3 -- mode 1 only reads
local TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, SLIDING_WINDOW, CONCURRENT = 0, 1, 2, 3, 4
local OVERDRAW, REFUND = 1, 2 -- action 0 takes
local REQUIRED, OPTIONAL = -1, -2 -- any other role is a quota group
local OPENS, CLOSES = 1, 2
local NO_EXTRA, ACQUIRES, ACQUIRES_UNLESS_RELEASED, RELEASES, UNDOES, HEEDS_BLOCKS, STARTS_BLOCKS = 0, 1, 2, 3, 4, 5, 6
local UNKNOWN, CANCELLED, RELEASED = 0, 1, 2 -- a lease that is held has RELEASED plus its weight
local SLIDING_SLICES, REPORT_STEP, RELEASE_LIFE, LAPSED_LIFE = 11, 81818181, 10e6, 3600e6
-- Below EXACT, `%` is exact too.
local EXACT, MAX_WAIT, FRESH, SAME_LIFE = 2 ^ 52, 2 ^ 51, '\0', -1
-- A value is its length in doubles, when it was written, then stamp, units and drops for a level, or
-- the newest slice's end and the counts for a window. A lease and offences are one slice each.
local LEVEL, ONE_SLICE, ALL_SLICES = '<Bdddd', '<Bddd', '<Bddddddddddddd'
local WRITTEN, ENDS, NEWEST = 2, 3, 4

local pack, unpack_at, unpack, call = struct.pack, struct.unpack, unpack, redis.call
local packed, keys = ARGV[1], ARGV[3] and ARGV or KEYS
local now, extra_life, first_key, at = unpack_at(HEADING, packed)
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

-- By the number of a key: its value, and the life to write it with once that has changed.
local values, lives = {}, {}
if keys == ARGV then
  values[1], values[2] = false, false
  for key = first_key, #keys do
    local found = redis.pcall('MGET', keys[key])
    if found.err then return redis.error_reply('NOTLOCAL ' .. found.err) end
    values[key] = found[1]
  end
else
  for first = 1, #keys, 4000 do -- unpack is limited by Lua's stack
    local found = call('MGET', unpack(keys, first, math.min(first + 3999, #keys)))
    if first == 1 then
      values = found -- nearly always the only part, so it is not copied
    else
      for offset = 1, #found do values[first + offset - 1] = found[offset] end
    end
  end
end

-- Keeps the key's life, which a slower limit may have set. FRESH deletes it.
local function overwrite(key, value)
  values[key], lives[key] = value, lives[key] or SAME_LIFE
end

for key = first_key, #keys do
  local value, length, written = values[key], 0, 0
  if value and #value >= 25 then length, written = unpack_at('<Bd', value) end
  if length == 0 or #value ~= 1 + 8 * length then
    values[key] = FRESH
  elseif written > now then
    -- The clock went back. Moving the state with it keeps the bucket from standing still.
    overwrite(key, pack('<Bdd', length, now, unpack_at('<d', value, 10) - (written - now)) .. value:sub(18))
  end
end
local found = table.concat(values, '', first_key, #keys)

local function lengthen(key, micros)
  if (lives[key] or SAME_LIFE) ~= SAME_LIFE then
    lives[key] = math.max(lives[key], micros)
  elseif redis.REDIS_VERSION_NUM then -- GT came with this field, in Redis 7
    call('PEXPIRE', keys[key], lifetime(micros), 'GT')
  elseif call('PTTL', keys[key]) < lifetime(micros) then
    call('PEXPIRE', keys[key], lifetime(micros))
  end
end

-- An open bucket is a value that has been read and brought up to now under one limit. Charging it
-- only adds to USED, and closing it makes a value of what was added since OPENED.
local buckets = {}
local UNDER, USED, OPENED, BY_CHARGE, STAMP, UNITS, DROPS, SLICES = 1, 2, 3, 4, 5, 6, 7, 5

local function open_level(value, charge)
  if #value ~= 33 then return { charge[LIMIT], 0, 0, charge, now, 0, 0 } end
  local period, max_level, is_held_by_larger_limit = charge[PERIOD], charge[MAX_LEVEL], false
  local stamp, units, drops = unpack_at('<ddd', value, 10)
  if units > max_level or units == max_level and drops > 0 then
    units, drops, is_held_by_larger_limit = max_level, 0, now < stamp + period
  end
  if now > stamp then
    local whole, part = scale(now - stamp, charge[COUNT], period)
    stamp, units, drops = now, units - whole, drops - part
    if drops < 0 then units, drops = units - 1, drops + period end
    if units < 0 then units, drops = 0, 0 end
  end
  local used, part = units, drops
  if stamp > now and charge[KIND] == LEAKY_BUCKET then
    used, part = scale(stamp - now, charge[COUNT], period)
    used, part = used + units, part + drops
    if part >= period then used, part = used + 1, part - period end
  end
  if part > charge[MOST_DROPS] then used = used + 1 end
  local bucket = { charge[LIMIT], used, used, charge, stamp, units, drops }
  if is_held_by_larger_limit then bucket.is_read_only = true end
  return bucket
end

local function close_level(key, bucket, charge)
  local stamp, units, drops, added = bucket[STAMP], bucket[UNITS], bucket[DROPS], bucket[USED] - bucket[OPENED]
  local records, ceiling, count = added > 0 and not bucket.is_read_only, charge[CEILING], charge[COUNT]
  if records and units < ceiling then
    units = units + added
    if units >= ceiling then units, drops = ceiling, 0 end
  end
  local life = count > 0 and (units * charge[PERIOD] + drops) / count + (stamp - now) or 0
  if records then
    values[key], lives[key] = pack(LEVEL, 4, now, stamp, units, drops), life
  elseif bucket.has_refused and values[key] ~= FRESH then
    lengthen(key, life) -- a lowered rate drains for longer
  end
end

local function open_slices(value, charge)
  local length, step = charge[KIND] == FIXED_WINDOW and 1 or SLIDING_SLICES, charge[STEP]
  local slices, total, has_lapsed
  if #value == 17 + 8 * length then
    slices, total = { unpack_at(length == 1 and ONE_SLICE or ALL_SLICES, value) }, 0
    local since = now - slices[ENDS]
    local passed = since < 0 and 0 or (since - since % step) / step + 1
    for age = NEWEST + length - 1, NEWEST, -1 do
      if age + passed >= NEWEST + length and slices[age] > 0 then has_lapsed = true end
      local count = age - passed >= NEWEST and slices[age - passed] or 0
      slices[age], total = count, total + count
    end
    slices[ENDS] = passed < length and slices[ENDS] + passed * step
  else
    slices, total = length == 1 and { 3, 0, false, 0 } or { 13, 0, false, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, 0
  end
  slices[ENDS] = slices[ENDS] or now - (now - charge[ORIGIN]) % step + step
  local bucket = { charge[LIMIT], total, total, charge, slices }
  if has_lapsed and charge[KIND] == CONCURRENT then bucket.has_lapsed = true end
  return bucket
end

-- Moves what was added into its slice, and returns the slices.
local function folded(bucket, charge)
  local slices, total = bucket[SLICES], bucket[OPENED]
  if bucket[USED] > total then
    local added, slice = bucket[USED] - total, NEWEST + charge[AGE]
    if total + added > charge[CEILING] then added = math.max(charge[CEILING] - total, 0) end
    slices[slice], bucket[USED], bucket[OPENED] = slices[slice] + added, total + added, total + added
    slices[WRITTEN] = false -- cheaper than a named field to say that it has changed
  end
  return slices
end

local function close_slices(key, bucket, charge)
  local slices, kind = folded(bucket, charge), charge[KIND]
  if slices[WRITTEN] then return end
  if bucket[USED] == 0 and (kind == CONCURRENT or charge.counts_reports) then return overwrite(key, FRESH) end
  local life = slices[ENDS] - now
  if kind == FIXED_WINDOW then
    values[key], lives[key] = pack(ONE_SLICE, 3, now, slices[ENDS], slices[NEWEST]), life
  else
    values[key] = pack(ALL_SLICES, 2 + SLIDING_SLICES, now, unpack(slices, ENDS, ENDS + SLIDING_SLICES))
    lives[key] = life + (SLIDING_SLICES - 1) * charge[STEP] + (kind == CONCURRENT and LAPSED_LIFE or 0)
  end
end

local function close(key)
  local bucket = buckets[key]
  if not bucket then return end
  local charge = bucket[BY_CHARGE]
  if charge[KIND] <= LEAKY_BUCKET then close_level(key, bucket, charge) else close_slices(key, bucket, charge) end
  buckets[key] = false
end

local function open(key, charge)
  local bucket = buckets[key]
  if bucket then
    if bucket[UNDER] == charge[LIMIT] then return bucket end
    close(key)
  end
  bucket = (charge[KIND] <= LEAKY_BUCKET and open_level or open_slices)(values[key], charge)
  buckets[key] = bucket
  return bucket
end

-- Returns the function that settles any request. Most batches never need it, and so do not pay to
-- make the functions that it calls.
local function general_settler()
  local function add_to_slice(bucket, slice, units)
    local slices, total = bucket[SLICES], bucket[USED] + units
    slices[slice], slices[WRITTEN], bucket[USED], bucket[OPENED] = slices[slice] + units, false, total, total
  end

  local function refund(key, charge, cost)
    if charge[KIND] == TOKEN_BUCKET then
      close(key) -- it is not drained first: under a faster limit, that would give back more
      if #values[key] ~= 33 then return end
      local stamp, units, drops = unpack_at('<ddd', values[key], 10)
      if units < cost then units, drops = cost, 0 end
      overwrite(key, pack(LEVEL, 4, now, stamp, units - cost, drops))
    elseif charge[KIND] ~= LEAKY_BUCKET then
      local bucket = open(key, charge)
      local slices = folded(bucket, charge)
      for slice = NEWEST + charge[AGE], charge[KIND] == FIXED_WINDOW and NEWEST or ENDS + SLIDING_SLICES do
        local taken = math.min(cost, slices[slice])
        if taken > 0 then add_to_slice(bucket, slice, -taken) end
        cost = cost - taken
      end
    end
  end

  -- Open reports are counted as in a sliding window whose first slice starts with the first look.
  local REPORTS = { SLIDING_WINDOW, EXACT, REPORT_STEP, now, 0, [LIMIT] = 'reports', counts_reports = true }

  -- Returns whether one was open.
  local function close_report(key)
    local open_reports = open(key, REPORTS)[USED]
    refund(key, REPORTS, 1)
    if open_reports == 1 then close(key) end
    return open_reports > 0
  end

  -- The end and the number in a value of one slice, unless it ended at least `lingers` ago.
  local function read_slice(key, lingers)
    if #values[key] == 25 then
      local ends, number = unpack_at('<dd', values[key], 10)
      if now < ends + lingers then return ends, number end
    end
    return 0, 0
  end

  local function write_slice(key, ends, number, lingers)
    values[key], lives[key] = pack(ONE_SLICE, 3, now, ends, number), ends - now + lingers
  end

  local function apply_lease(key, own, charge, takes)
    local bucket, leasing, step = open(key, charge), charge[EXTRA], charge[STEP]
    local slices, lapses_at, lease = bucket[SLICES], read_slice(own, 0)
    if bucket.has_lapsed then slices[WRITTEN] = false end
    if bucket[USED] == 0 then slices[ENDS] = now + 1 end
    local newest_lapses_at = slices[ENDS] + (SLIDING_SLICES - 1) * step
    if leasing == ACQUIRES or leasing == ACQUIRES_UNLESS_RELEASED then
      if takes and (lease == UNKNOWN or lease == RELEASED and leasing == ACQUIRES) then
        add_to_slice(bucket, NEWEST, 1)
        write_slice(own, newest_lapses_at, RELEASED + 1, 0)
      end
    elseif lease > RELEASED then
      local age = math.floor((newest_lapses_at + step / 2 - lapses_at) / step)
      if age >= 0 and age < SLIDING_SLICES then
        add_to_slice(bucket, NEWEST + age, -math.min(lease - RELEASED, slices[NEWEST + age]))
      end
      if leasing == UNDOES then overwrite(own, FRESH) else write_slice(own, now + RELEASE_LIFE, RELEASED, 0) end
    elseif lease == UNKNOWN and leasing == RELEASES then
      write_slice(own, now + RELEASE_LIFE, CANCELLED, 0)
    end
  end

  local function record_offence(own, escalation)
    local forget_after = escalation[1]
    local blocked_until, count = read_slice(own, forget_after)
    if now >= blocked_until then
      write_slice(own, now + escalation[1 + math.min(count + 1, BLOCK_STEPS)], count + 1, forget_after)
    end
  end

  -- Returns whether the charge fits, and whether its client is blocked.
  local function check(key, own, charge)
    if charge[ACTION] == REFUND then return true, false end
    local bucket, extra = open(key, charge), charge[EXTRA]
    local fits = bucket[USED] <= charge[MOST]
    if not fits then bucket.has_refused = true end
    if extra == NO_EXTRA then return fits, false end
    local _, number = read_slice(own, 0)
    if extra >= HEEDS_BLOCKS then return fits and number == 0, number > 0 end
    return fits or number > RELEASED or number ~= UNKNOWN and extra == ACQUIRES_UNLESS_RELEASED, false
  end

  local fitted, blocked = {}, {}
  -- The request's keys are `numbers` from `first`.
  return function(list, numbers, first)
    local admitted, group, group_fits, quota_open = list[MODE] == SETTLE, nil, false, false
    for index = 0, list[CHARGE_COUNT] - 1 do
      local charge = list[FIRST_CHARGE + index]
      local role, fits, is_blocked = charge[ROLE], check(numbers[first + index], numbers[first + charge[EXTRA_KEY]], charge)
      fitted[index + 1], blocked[index + 1] = fits, is_blocked
      if role == REQUIRED then
        admitted = admitted and fits
      elseif role == group then
        group_fits = group_fits and fits
      elseif role ~= OPTIONAL then
        group, group_fits, quota_open = role, fits, quota_open or group_fits
      end
    end
    admitted = admitted and (not group or quota_open or group_fits)

    for index = 0, list[CHARGE_COUNT] - 1 do
      local charge, key, fits = list[FIRST_CHARGE + index], numbers[first + index], fitted[index + 1]
      local action, extra, own = charge[ACTION], charge[EXTRA], numbers[first + charge[EXTRA_KEY]]
      local reporting, reports = charge[REPORTING], numbers[first + charge[REPORTS_KEY]]
      if reporting == OPENS and admitted then add_to_slice(open(reports, REPORTS), NEWEST, 1) end
      local is_report = reporting == CLOSES and close_report(reports)
      local takes = admitted and fits or is_report or action == OVERDRAW and not blocked[index + 1]
      if extra ~= NO_EXTRA and extra < HEEDS_BLOCKS then
        apply_lease(key, own, charge, takes)
      elseif action == REFUND then
        if charge[COST] > 0 then refund(key, charge, charge[COST]) end
      elseif takes then
        local bucket = open(key, charge)
        bucket[USED] = bucket[USED] + charge[COST]
      end
      if extra == STARTS_BLOCKS and not fits and not is_report then record_offence(own, charge.escalation) end
    end
    return admitted
  end
end

local lists = {}
while at <= #packed do
  local list = { unpack_at(LIST, packed, at) }
  at = list[FIRST_CHARGE]
  for index = 0, list[CHARGE_COUNT] - 1 do
    local charge = { unpack_at(CHARGE, packed, at) }
    if charge[KIND] > CONCURRENT then return redis.error_reply('UNKNOWNKIND ' .. charge[KIND]) end
    list[FIRST_CHARGE + index], charge[LIMIT], at = charge, packed:sub(at, at + LIMIT_BYTES - 1), charge[LIMIT]
    if charge[EXTRA] == STARTS_BLOCKS then
      charge.escalation = { unpack_at(ESCALATION, packed, at) }
      at = charge.escalation[BLOCK_STEPS + 2]
    end
  end
  lists[#lists + 1] = list
end

local numbers, verdicts, settle, next_number = cmsgpack.unpack(ARGV[2]), {}, nil, 1
while numbers[next_number] do
  local list, first = lists[numbers[next_number]], next_number + 1
  local mode, admitted = list[MODE], list[IS_PLAIN] == 1
  if admitted then
    -- Nearly all requests fit, so each charge is taken at once, and given back if a later one fails.
    for index = 0, list[CHARGE_COUNT] - 1 do
      local charge, key = list[FIRST_CHARGE + index], numbers[first + index]
      local bucket = buckets[key]
      if not bucket or bucket[UNDER] ~= charge[LIMIT] then bucket = open(key, charge) end
      local used = bucket[USED]
      if used > charge[MOST] then
        for taken = 0, index - 1 do
          bucket = buckets[numbers[first + taken]]
          bucket[USED] = bucket[USED] - list[FIRST_CHARGE + taken][COST]
        end
        admitted = false
        break
      end
      bucket[USED] = used + charge[COST]
    end
  end
  if not admitted and (mode == SETTLE or mode == REFUSE and now < list[LAPSES_AT]) then
    settle = settle or general_settler()
    admitted = settle(list, numbers, first)
  elseif mode == RESET then
    for index = first, first + list[KEY_COUNT] - 1 do
      buckets[numbers[index]] = false
      overwrite(numbers[index], FRESH)
    end
  end
  verdicts[#verdicts + 1], next_number = admitted and 1 or 0, first + list[KEY_COUNT]
end

for key = first_key, #keys do
  close(key)
  local life = lives[key]
  if life then
    local value = values[key]
    if value == FRESH then
      call('DEL', keys[key])
    elseif life == SAME_LIFE then
      call('SET', keys[key], value, 'KEEPTTL')
    else
      call('SET', keys[key], value, 'PX', lifetime(life))
    end
  end
end
return pack('<d', now) .. string.char(unpack(verdicts)) .. found
