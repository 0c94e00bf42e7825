import { script } from '../script-runner.js';

/** The only clock that counts is the server's. */
export const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`;

/** A write, as a replica or a full server answers reads. KEYS: ping. */
export const PING = script(`return redis.call('SET', KEYS[1], '1', 'PX', 1000)`);

/*
 * `starts` has each turn's token, by its time. `costs` has the cost of those whose cost is not 1, and
 * exists only while there are such. `pause` has the time until which a 429 has asked to wait.
 */

/**
 * Books the earliest start that keeps every stretch of the interval within the limit.
 * KEYS: starts, costs, pause. ARGV: token, limit, interval, longest wait, cost, bar, missed (1 or 0).
 * Returns granted (1 or 0) and the wait.
 */
export const TAKE_TURN = script(`${NOW}
local starts, costs, token = KEYS[1], KEYS[2], ARGV[1]
local limit, interval, maxWait = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local cost, bar = tonumber(ARGV[5]), tonumber(ARGV[6])
if ARGV[7] == '1' then
  redis.call('HDEL', costs, token)
  redis.call('ZREM', starts, token)
end
local booked = redis.call('ZSCORE', starts, token)
if booked then return {1, math.max(0, booked - now)} end

local function fromEnd(place)
  return tonumber(redis.call('ZRANGE', starts, -place, -place, 'WITHSCORES')[2])
end
local isWeighted = cost ~= 1 or redis.call('EXISTS', costs) == 1
if isWeighted then
  for _, old in ipairs(redis.call('ZRANGEBYSCORE', starts, '-inf', now - interval)) do
    redis.call('HDEL', costs, old)
  end
end
redis.call('ZREMRANGEBYSCORE', starts, '-inf', now - interval)
local earliest = math.max(now, tonumber(redis.call('GET', KEYS[3])) or 0)

-- Never before another, or a turn that was given back would let this one jump the queue.
local function turnFor(units)
  if not isWeighted then
    if redis.call('ZCARD', starts) < limit then return earliest end
    return math.max(earliest, fromEnd(limit) + interval, fromEnd(1))
  end
  local known, list = {}, redis.call('HGETALL', costs)
  for i = 1, #list, 2 do known[list[i]] = tonumber(list[i + 1]) end
  local at, latestFirst = math.max(earliest, fromEnd(1) or 0), redis.call('ZREVRANGE', starts, 0, -1)
  for place, other in ipairs(latestFirst) do
    units = units + (known[other] or 1)
    if units > limit then return math.max(at, fromEnd(place) + interval) end
  end
  return at
end

local at = turnFor(cost)
local judged = bar > cost and (fromEnd(1) or 0) > now and turnFor(bar) or at
if judged - now > maxWait then return {0, at - now} end
redis.call('ZADD', starts, at, token)
if cost ~= 1 then redis.call('HSET', costs, token, ARGV[5]) end
local lifetime = math.max(at, fromEnd(1)) - now + interval
redis.call('PEXPIRE', starts, lifetime)
redis.call('PEXPIRE', costs, lifetime)
return {1, at - now}
`);

/** KEYS: starts, costs. ARGV: token. */
export const RETURN_TURN = script(`
redis.call('HDEL', KEYS[2], ARGV[1])
return redis.call('ZREM', KEYS[1], ARGV[1])`);

/**
 * A turn keeps at most its estimate, and what it has cost beyond that counts from now.
 * KEYS: starts, costs. ARGV: token, interval, estimate, actual.
 */
export const CORRECT_TURN = script(`${NOW}
local starts, costs, token, extra = KEYS[1], KEYS[2], ARGV[1], ARGV[1] .. '+'
local estimate, actual = tonumber(ARGV[3]), tonumber(ARGV[4])
if redis.call('ZSCORE', starts, token) then redis.call('HSET', costs, token, math.min(estimate, actual)) end
if actual > estimate or redis.call('ZSCORE', starts, extra) then
  redis.call('ZADD', starts, now, extra)
  redis.call('HSET', costs, extra, math.max(0, actual - estimate))
end
local lifetime = math.max(tonumber(ARGV[2]), redis.call('PTTL', starts))
redis.call('PEXPIRE', starts, lifetime)
return redis.call('PEXPIRE', costs, lifetime)`);

/** KEYS: pause. ARGV: duration. */
export const PAUSE_TURNS = script(`${NOW}
local ends = now + ARGV[1]
if (tonumber(redis.call('GET', KEYS[1])) or 0) >= ends then return 0 end
redis.call('SET', KEYS[1], string.format('%.0f', ends))
return redis.call('PEXPIRE', KEYS[1], ARGV[1])`);

/** After this long in line, a slot is kept free for a holder. Until then, whoever asks first has it. */
const PATIENCE_MS = 250;

/**
 * Sets what one holder has in use, and grants what it can of what the holder wants besides.
 * KEYS: held, leases, line. ARGV: holder, using, wanted, waits (1 or 0), limit, lease.
 * Returns the number granted, and the holder's position in line or -1.
 */
export const SYNC_SLOTS = script(`${NOW}
local held, leases, line, holder = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local using, wanted, waits = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'
local limit, lease = tonumber(ARGV[5]), tonumber(ARGV[6])

local function hold(who, count)
  local before = tonumber(redis.call('HGET', held, who)) or 0
  if count > 0 then redis.call('HSET', held, who, count) else redis.call('HDEL', held, who) end
  return redis.call('HINCRBY', held, 'total', count - before)
end

for _, dead in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now)) do
  hold(dead, 0)
  redis.call('ZREM', leases, dead)
  redis.call('ZREM', line, dead)
end
if redis.call('EXISTS', leases) == 0 then redis.call('DEL', held, line) end

local free, granted = limit - hold(holder, using), 0
if wanted > 0 and free > 0 then
  local overdue = redis.call('ZCOUNT', line, '-inf', now - ${PATIENCE_MS})
  local ahead = math.min(overdue, redis.call('ZRANK', line, holder) or overdue)
  granted = math.max(0, math.min(wanted, free - ahead))
  if granted > 0 then hold(holder, using + granted) end
end

local position = -1
if waits and granted < wanted then
  if granted > 0 or not redis.call('ZSCORE', line, holder) then
    redis.call('ZADD', line, now, holder)
  end
  position = redis.call('ZRANK', line, holder)
else
  redis.call('ZREM', line, holder)
end

if using + granted > 0 or position >= 0 then
  redis.call('ZADD', leases, now + lease, holder)
else
  redis.call('ZREM', leases, holder)
end
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, 2 * lease) end
return {granted, position}
`);
