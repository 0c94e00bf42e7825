import { script } from '../script-runner.js';

/** The only clock that counts is the server's. */
export const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`;

/** A write, as a replica or a full server answers reads. KEYS: ping. */
export const PING = script(`return redis.call('SET', KEYS[1], '1', 'PX', 1000)`);

/**
 * Books the earliest start that keeps every stretch of the interval within the limit.
 * KEYS: starts. ARGV: token, limit, interval, longest wait. Returns granted (1 or 0) and the wait.
 */
export const TAKE_TURN = script(`${NOW}
local starts, token = KEYS[1], ARGV[1]
local limit, interval, maxWait = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local booked = redis.call('ZSCORE', starts, token)
if booked then return {1, math.max(0, booked - now)} end

local function fromEnd(place)
  return tonumber(redis.call('ZRANGE', starts, -place, -place, 'WITHSCORES')[2])
end
redis.call('ZREMRANGEBYSCORE', starts, '-inf', now - interval)
local at = now
-- Never before another, or a turn that was given back would let this one jump the queue.
if redis.call('ZCARD', starts) >= limit then at = math.max(fromEnd(limit) + interval, fromEnd(1)) end
if at - now > maxWait then return {0, at - now} end
redis.call('ZADD', starts, at, token)
redis.call('PEXPIRE', starts, math.max(at, fromEnd(1)) - now + interval)
return {1, at - now}
`);

/** KEYS: starts. ARGV: token. */
export const RETURN_TURN = script(`return redis.call('ZREM', KEYS[1], ARGV[1])`);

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
