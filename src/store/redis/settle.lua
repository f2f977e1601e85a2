-- Settles a batch of requests, as algorithm::settle does. It reads each key once and writes it at most
-- once, however many requests name it. batch.rs writes the arguments. replay.rs repeats the batch in
-- Rust on the values that this returns, to work out each request's waits and answers.
--
-- KEYS     the distinct keys, perhaps after one that only routes the call
-- ARGV[1]  the fields of HEADING, then each distinct list of charges: the fields of LIST, then those of
--          CHARGE for each charge, and those of ESCALATION after one that may start a block
-- ARGV[2]  a MessagePack array. For each request: the number of its list, then those of its keys,
--          which are one for each charge, and then those of its open reports, leases and offences
-- ARGV[3+] the keys instead, if they lie in several slots of a Cluster node, which KEYS may not
-- Reply    the time, each request's verdict as one byte, then a MessagePack array of the keys' values
--
-- Lists are cheaper to make than tables with named fields, so they are read by position. script.rs
-- puts each constant's value in the place of its name, so the names cost nothing.

-- The time (0 for the server's), extra life for keys, the number of the first key, and 1 for MSETEX.
local HEADING = '<ddBB'
-- A list is plain if each charge is required, on a bucket of its own, and only takes its cost.
local LIST, MODE, IS_PLAIN, CHARGE_COUNT, KEY_COUNT, LAPSES_AT, FIRST_CHARGE = '<BBI4I4d', 1, 2, 3, 4, 5, 6
local CHARGE, LIMIT_BYTES = '<BdddddddBi4BI4BI4', 41
-- First the limit. A level has a period, a count and the highest level that counts. A window has in
-- their place a step, an origin, and the age of the slice that it charges.
local KIND, CEILING, PERIOD, COUNT, MAX_LEVEL, STEP, ORIGIN, AGE = 1, 2, 3, 4, 5, 3, 4, 5
-- A charge fits while at most MOST units are in use, and MOST_DROPS of a further one.
local MOST_DROPS, MOST, COST, ACTION, ROLE = 6, 7, 8, 9, 10
local REPORTING, REPORTS_KEY, EXTRA, EXTRA_KEY = 11, 12, 13, 14
-- Added here: the limit's bytes, which tell equal limits at one comparison, and its kind's function.
local LIMIT, EVALUATE = 15, 16
-- When offences are forgotten, then the block for each of the first sixteen.
local ESCALATION, BLOCK_STEPS = '<ddddddddddddddddd', 16

local SETTLE, REFUSE, RESET = 0, 2, 3 -- mode 1 only reads
local TOKEN_BUCKET, LEAKY_BUCKET, SLIDING_WINDOW = 0, 1, 3 -- kind 2 is a fixed window, and 4 has places
local OVERDRAW, REFUND = 1, 2 -- action 0 takes
local REQUIRED, OPTIONAL = -1, -2 -- any other role is a quota group
local OPENS, CLOSES = 1, 2
local NO_EXTRA, ACQUIRES, ACQUIRES_UNLESS_RELEASED, RELEASES, UNDOES, HEEDS_BLOCKS, STARTS_BLOCKS = 0, 1, 2, 3, 4, 5, 6
local UNKNOWN, CANCELLED, RELEASED = 0, 1, 2 -- a lease that is held has RELEASED plus its weight
local SLIDING_SLICES, REPORT_STEP, RELEASE_LIFE, LAPSED_LIFE = 11, 81818181, 10e6, 3600e6
local MAX_UNPACKED = 4000 -- half of Lua's stack
-- Below EXACT, `%` is exact too.
local EXACT, MAX_WAIT, SAME_LIFE = 0x10000000000000, 0x8000000000000, -1
-- A value is its length in doubles, when it was written, then stamp, units and drops for a level, or
-- the newest slice's end and the counts for a window. A lease and offences are one slice each.
local LEVEL, ONE_SLICE, ALL_SLICES = '<Bdddd', '<Bddd', '<Bddddddddddddd'
local LEVEL_BYTES, ONE_SLICE_BYTES, ALL_SLICES_BYTES = 33, 25, 105
local WRITTEN, ENDS, NEWEST, OLDEST = 2, 3, 4, 14

local pack, unpack_at, unpack, call, frexp = struct.pack, struct.unpack, unpack, redis.call, math.frexp
local packed, keys = ARGV[1], ARGV[3] and ARGV or KEYS
local now, extra_life, first_key, has_msetex, at = unpack_at(HEADING, packed)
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

-- By the number of a key: its value or false, and the life to write it with once that has changed.
local values, lives = { false, false }, {}
if keys == ARGV then
  for key = first_key, #keys do
    local found = redis.pcall('MGET', keys[key])
    if found.err then return redis.error_reply('NOTLOCAL ' .. found.err) end
    values[key] = found[1]
  end
else
  values = call('MGET', unpack(keys, 1, math.min(#keys, MAX_UNPACKED)))
  for key = MAX_UNPACKED + 1, #keys do values[key] = call('MGET', keys[key])[1] end
end
local found = cmsgpack.pack(values)

-- Keeps the key's life, which a slower limit may have set. `false` deletes it.
local function overwrite(key, value)
  values[key], lives[key] = value, lives[key] or SAME_LIFE
end

-- The clock went back. Moving the state with it keeps the bucket from standing still.
local function rewind(key, written, anchor)
  local value = values[key]
  anchor = anchor - (written - now)
  overwrite(key, value:sub(1, 1) .. pack('<dd', now, anchor) .. value:sub(18))
  return anchor
end

-- `level`, `fixed` and `sliding` return the units that a key has in use. Then they return its value
-- with `added` more, unless there is nothing to write, and how long that value counts.

local function level(key, charge, added)
  local value, period, count = values[key], charge[PERIOD], charge[COUNT]
  local stamp, units, drops = now, 0, 0
  if value and #value == LEVEL_BYTES then
    local _, written
    _, written, stamp, units, drops = unpack_at(LEVEL, value)
    if written > now then stamp = rewind(key, written, stamp) end
    local max_level = charge[MAX_LEVEL]
    if units >= max_level and (units > max_level or drops > 0) then
      units, drops = max_level, 0
      if now < stamp + period then added = 0 end -- it may still count under the larger limit
    end
    if now > stamp then
      local whole, part = scale(now - stamp, count, period)
      stamp, units, drops = now, units - whole, drops - part
      if drops < 0 then units, drops = units - 1, drops + period end
      if units < 0 then units, drops = 0, 0 end
    end
  end
  local used, part = units, drops
  if stamp > now and charge[KIND] == LEAKY_BUCKET then
    used, part = scale(stamp - now, count, period)
    used, part = used + units, part + drops
    if part >= period then used, part = used + 1, part - period end
  end
  if part > charge[MOST_DROPS] then used = used + 1 end

  local ceiling = charge[CEILING]
  if added > 0 and units < ceiling then
    units = units + added
    if units >= ceiling then units, drops = ceiling, 0 end
  end
  local life = count > 0 and (units * period + drops) / count + (stamp - now) or 0
  if has_msetex == 1 and life > 0 then
    -- Up to a quarter longer, so that many keys have the same life and can be written together.
    local eighth = life / frexp(life) / 8
    life = life - life % eighth + eighth
  end
  return used, added > 0 and pack(LEVEL, 4, now, stamp, units, drops), life
end

-- The end and the number in a value of one slice, unless it ended at least `lingers` ago.
local function read_slice(key, lingers)
  local value = values[key]
  if value and #value == ONE_SLICE_BYTES then
    local _, written, ends, number = unpack_at(ONE_SLICE, value)
    if written > now then ends = rewind(key, written, ends) end
    if now < ends + lingers then return ends, number end
  end
  return false, 0
end

local function first_end(charge)
  return now - (now - charge[ORIGIN]) % charge[STEP] + charge[STEP]
end

local function fixed(key, charge, added)
  local ends, used = read_slice(key, 0)
  local total, ceiling = used + added, charge[CEILING]
  if added > 0 and total > ceiling then total = used > ceiling and used or ceiling end
  if total < 0 then total = 0 end
  ends = ends or first_end(charge)
  return used, total ~= used and pack(ONE_SLICE, 3, now, ends, total), ends - now
end

-- The fields of a value brought up to now, their total, and whether any count has lapsed.
local function read_slices(key, charge)
  local value, total, has_lapsed = values[key], 0, false
  if not value or #value ~= ALL_SLICES_BYTES then
    return { 13, now, first_end(charge), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, 0, false
  end
  local slices, step = { unpack_at(ALL_SLICES, value) }, charge[STEP]
  if slices[WRITTEN] > now then slices[ENDS] = rewind(key, slices[WRITTEN], slices[ENDS]) end
  local since = now - slices[ENDS]
  if since >= 0 then
    local passed = (since - since % step) / step + 1
    for slice = OLDEST, NEWEST, -1 do
      has_lapsed = has_lapsed or slice + passed > OLDEST and slices[slice] > 0
      slices[slice] = slice - passed >= NEWEST and slices[slice - passed] or 0
    end
    slices[ENDS] = passed < SLIDING_SLICES and slices[ENDS] + passed * step or first_end(charge)
  end
  for slice = NEWEST, OLDEST do total = total + slices[slice] end
  return slices, total, has_lapsed
end

local function packed_slices(slices, charge)
  local life = slices[ENDS] - now + (SLIDING_SLICES - 1) * charge[STEP]
  return pack(ALL_SLICES, 13, now, unpack(slices, ENDS, OLDEST)), life
end

local function sliding(key, charge, added)
  local slices, used = read_slices(key, charge)
  local newest = NEWEST + charge[AGE]
  if added == 0 or added < 0 and used == 0 then return used, false, 0 end
  if added < 0 then
    for slice = newest, OLDEST do
      local taken = math.min(-added, slices[slice])
      slices[slice], added = slices[slice] - taken, added + taken
    end
  elseif used < charge[CEILING] then
    slices[newest] = slices[newest] + math.min(added, charge[CEILING] - used)
  end
  return used, packed_slices(slices, charge)
end

-- A key that several requests name is opened under one limit. Until it is closed, charges only add to
-- its `in_use`.
local opened_by, opened_with, in_use, has_refused = {}, {}, {}, {}

local function close(key)
  local charge = opened_by[key]
  if not charge then return end
  local _, value, life = charge[EVALUATE](key, charge, in_use[key] - opened_with[key])
  if value then
    values[key], lives[key] = value, life
  elseif has_refused[key] and values[key] and charge[KIND] <= LEAKY_BUCKET then
    -- A lowered rate drains for longer.
    if (lives[key] or SAME_LIFE) ~= SAME_LIFE then
      lives[key] = math.max(lives[key], life)
    elseif redis.REDIS_VERSION_NUM then -- GT came with this field, in Redis 7
      call('PEXPIRE', keys[key], lifetime(life), 'GT')
    elseif call('PTTL', keys[key]) < lifetime(life) then
      call('PEXPIRE', keys[key], lifetime(life))
    end
  end
  opened_by[key] = nil
end

-- Returns the units in use.
local function open(key, charge)
  local earlier = opened_by[key]
  if earlier then
    if earlier[LIMIT] == charge[LIMIT] then return in_use[key] end
    close(key)
  end
  local used = charge[EVALUATE](key, charge, 0)
  opened_by[key], opened_with[key], in_use[key] = charge, used, used
  return used
end

-- Returns the function that settles any request. Most batches never need it, and so do not pay to
-- make the functions that it calls.
local function general_settler()
  -- Adds to a window at once, or takes from it. Returns what was in use.
  local function change(key, charge, units)
    close(key)
    local used, value, life = charge[EVALUATE](key, charge, units)
    if value then values[key], lives[key] = value, life end
    return used
  end

  -- A leaky bucket frees no slot.
  local function refund(key, charge, cost)
    if charge[KIND] > LEAKY_BUCKET then return change(key, charge, -cost) end
    close(key)
    if charge[KIND] == TOKEN_BUCKET and #(values[key] or '') == LEVEL_BYTES then
      -- It is not drained first: under a faster limit, that would give back more than the cost.
      local _, written, stamp, units, drops = unpack_at(LEVEL, values[key])
      if written > now then stamp = rewind(key, written, stamp) end
      if units < cost then units, drops = cost, 0 end
      overwrite(key, pack(LEVEL, 4, now, stamp, units - cost, drops))
    end
  end

  -- Open reports are counted as in a sliding window whose first slice starts with the first look.
  local of_reports = { SLIDING_WINDOW, EXACT, REPORT_STEP, now, 0, [EVALUATE] = sliding }

  -- Returns whether one was open.
  local function close_report(key)
    local open_reports = change(key, of_reports, -1)
    if open_reports == 1 then overwrite(key, false) end
    return open_reports > 0
  end

  local function write_slice(key, ends, number, lingers)
    values[key], lives[key] = pack(ONE_SLICE, 3, now, ends, number), ends - now + lingers
  end

  local function apply_lease(key, own, charge, takes)
    close(key)
    local leasing, step, lapses_at, lease = charge[EXTRA], charge[STEP], read_slice(own, 0)
    local slices, held, has_changed = read_slices(key, charge)
    if held == 0 then slices[ENDS] = now + 1 end
    local newest_lapses_at = slices[ENDS] + (SLIDING_SLICES - 1) * step
    if leasing == ACQUIRES or leasing == ACQUIRES_UNLESS_RELEASED then
      if takes and (lease == UNKNOWN or lease == RELEASED and leasing == ACQUIRES) then
        slices[NEWEST], held, has_changed = slices[NEWEST] + 1, held + 1, true
        write_slice(own, newest_lapses_at, RELEASED + 1, 0)
      end
    elseif lease > RELEASED then
      local slice = NEWEST + math.floor((newest_lapses_at + step / 2 - lapses_at) / step)
      if slice >= NEWEST and slice <= OLDEST then
        local freed = math.min(lease - RELEASED, slices[slice])
        slices[slice], held, has_changed = slices[slice] - freed, held - freed, true
      end
      if leasing == UNDOES then overwrite(own, false) else write_slice(own, now + RELEASE_LIFE, RELEASED, 0) end
    elseif lease == UNKNOWN and leasing == RELEASES then
      write_slice(own, now + RELEASE_LIFE, CANCELLED, 0)
    end
    if has_changed and held == 0 then
      overwrite(key, false)
    elseif has_changed then
      local value, life = packed_slices(slices, charge)
      values[key], lives[key] = value, life + LAPSED_LIFE
    end
  end

  local function record_offence(own, escalation)
    local forget_after = escalation[1]
    local blocked_until, count = read_slice(own, forget_after)
    if now >= (blocked_until or 0) then
      write_slice(own, now + escalation[1 + math.min(count + 1, BLOCK_STEPS)], count + 1, forget_after)
    end
  end

  -- Returns whether the charge fits, and whether its client is blocked.
  local function check(key, own, charge)
    if charge[ACTION] == REFUND then return true, false end
    local extra = charge[EXTRA]
    local is_lease = extra ~= NO_EXTRA and extra < HEEDS_BLOCKS
    local fits = (is_lease and select(2, read_slices(key, charge)) or open(key, charge)) <= charge[MOST]
    if not fits then has_refused[key] = true end
    if extra == NO_EXTRA then return fits, false end
    local _, number = read_slice(own, 0)
    if not is_lease then return fits and number == 0, number > 0 end
    return fits or number > RELEASED or number ~= UNKNOWN and extra == ACQUIRES_UNLESS_RELEASED, false
  end

  local fitted, blocked = {}, {}
  -- The request's keys are `numbers` from `first`.
  return function(list, numbers, first)
    local admitted, group, group_fits, quota_open = list[MODE] == SETTLE, nil, false, false
    for index = 0, list[CHARGE_COUNT] - 1 do
      local charge = list[FIRST_CHARGE + index]
      local role, own = charge[ROLE], numbers[first + charge[EXTRA_KEY]]
      local fits, is_blocked = check(numbers[first + index], own, charge)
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
      if reporting == OPENS and admitted then change(reports, of_reports, 1) end
      local is_report = reporting == CLOSES and close_report(reports)
      local takes = admitted and fits or is_report or action == OVERDRAW and not blocked[index + 1]
      if extra ~= NO_EXTRA and extra < HEEDS_BLOCKS then
        apply_lease(key, own, charge, takes)
      elseif action == REFUND then
        if charge[COST] > 0 then refund(key, charge, charge[COST]) end
      elseif takes then
        in_use[key] = open(key, charge) + charge[COST]
      end
      if extra == STARTS_BLOCKS and not fits and not is_report then record_offence(own, charge.escalation) end
    end
    return admitted
  end
end

local lists, by_kind = {}, { level, level, fixed, sliding, sliding }
while at <= #packed do
  local list = { unpack_at(LIST, packed, at) }
  at = list[FIRST_CHARGE]
  for index = 0, list[CHARGE_COUNT] - 1 do
    local charge = { unpack_at(CHARGE, packed, at) }
    list[FIRST_CHARGE + index], charge[LIMIT], at = charge, packed:sub(at, at + LIMIT_BYTES - 1), charge[LIMIT]
    charge[EVALUATE] = by_kind[1 + charge[KIND]]
    if not charge[EVALUATE] then return redis.error_reply('UNKNOWNKIND ' .. charge[KIND]) end
    if charge[EXTRA] == STARTS_BLOCKS then
      charge.escalation = { unpack_at(ESCALATION, packed, at) }
      at = charge.escalation[BLOCK_STEPS + 2]
    end
  end
  lists[#lists + 1] = list
end

-- The verdicts take the places of the numbers that have been read.
local numbers, requests, first, settle = cmsgpack.unpack(ARGV[2]), 0, 2, nil
local replaced = { false, false, false, false }
while numbers[first] do
  local list = lists[numbers[first - 1]]
  local admitted = list[IS_PLAIN] == 1
  if admitted then
    -- Nearly all requests fit, so each charge is taken at once, and given back if a later one fails.
    for index = 0, list[CHARGE_COUNT] - 1 do
      local charge, key = list[FIRST_CHARGE + index], numbers[first + index]
      local earlier = opened_by[key]
      -- Most keys are named once, and need not be opened.
      if earlier or lives[key] then
        local used = earlier == charge and in_use[key] or open(key, charge)
        admitted = used <= charge[MOST]
        if admitted then in_use[key] = used + charge[COST] end
      else
        local used, value, life = charge[EVALUATE](key, charge, charge[COST])
        admitted, replaced[index + 1] = used <= charge[MOST], values[key]
        if admitted and value then values[key], lives[key] = value, life end
      end
      if not admitted then
        for taken = 0, index - 1 do
          key = numbers[first + taken]
          if opened_by[key] then
            in_use[key] = in_use[key] - list[FIRST_CHARGE + taken][COST]
          else
            values[key], lives[key] = replaced[taken + 1], nil
          end
        end
        break
      end
    end
  end
  if not admitted then
    local mode = list[MODE]
    if mode == SETTLE or mode == REFUSE and now < list[LAPSES_AT] then
      settle = settle or general_settler()
      admitted = settle(list, numbers, first)
    elseif mode == RESET then
      for index = first, first + list[KEY_COUNT] - 1 do
        opened_by[numbers[index]] = nil
        overwrite(numbers[index], false)
      end
    end
  end
  requests, first = requests + 1, first + list[KEY_COUNT] + 1
  numbers[requests] = admitted and 1 or 0
end

for key in pairs(opened_by) do close(key) end
-- With MSETEX, the keys of equal life are written together.
local by_life = {}
for key = first_key, #keys do
  local value, life = values[key], lives[key]
  if life == SAME_LIFE and value then
    call('SET', keys[key], value, 'KEEPTTL')
  elseif life and not value then
    call('DEL', keys[key])
  elseif life and has_msetex == 1 and key <= MAX_UNPACKED / 2 then
    local command = by_life[life]
    if command then
      local last = command[2] * 2 + 2
      command[2], command[last + 1], command[last + 2] = command[2] + 1, keys[key], value
    else
      by_life[life] = { 'MSETEX', 1, keys[key], value, 'PX', 0, false, false }
    end
  elseif life then
    call('SET', keys[key], value, 'PX', lifetime(life))
  end
end
for life, command in pairs(by_life) do
  local last = command[2] * 2 + 2
  command[last + 1], command[last + 2] = 'PX', lifetime(life)
  call(unpack(command, 1, last + 2))
end
return pack('<d', now) .. string.char(unpack(numbers, 1, requests)) .. found
