import { LONE_WITNESS_MS } from '../../fleet/distributed-state.js';
import { script } from '../script-runner.js';
import { BREAKER_VOTE } from './breaker-vote.js';
import { NOW } from './limit-scripts.js';

const PAGE = 500;
/** How long a circuit that nothing happens to is kept. One that was tripped by hand stays. */
const KEEP_MS = 3_600_000;
/** The longest that an instance whose probe failed leaves the next one to the others. */
const YIELD_MS = 5000;
/** After a loss of data, how long instances get to reconnect before the first few can outvote them. */
const ROLL_CALL_MS = 10_000;

/** The circuits, and the feed of their changes. */
const CIRCUITS = `
local circuits, changes, expiries, meta = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local head = redis.call('HMGET', meta, 'generation', 'stamp', 'lost')
local generation, stamp, wasLost = tonumber(head[1]), tonumber(head[2]) or 0, head[3]
-- An instance that has seen more than is here shows that an old snapshot or replica took over.
if not generation or (request.generation == generation and request.seen > stamp) then
  generation = math.max(now, (generation or 0) + 1)
  redis.call('DEL', circuits, changes, expiries)
  redis.call('HSET', meta, 'generation', generation)
end
if not wasLost and request.generation and request.generation ~= generation then
  wasLost = redis.call('HSET', meta, 'lost', 1)
end
local isRollCall = wasLost and math.abs(now - generation) < ${ROLL_CALL_MS}

local function load(id)
  local stored = redis.call('HGET', circuits, id)
  return stored and cjson.decode(stored) or {state = 'closed', epoch = 0}
end

local function publish(id, circuit)
  stamp = math.max(now, stamp + 1)
  circuit.epoch = circuit.epoch or stamp
  redis.call('HSET', meta, 'stamp', stamp)
  redis.call('HSET', circuits, id, cjson.encode(circuit))
  redis.call('ZADD', changes, stamp, id)
  if circuit.state == 'tripped' then
    redis.call('ZREM', expiries, id)
  else
    redis.call('ZADD', expiries, math.max(now, circuit.openUntil or 0) + ${KEEP_MS}, id)
  end
  for _, old in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', 0, 10)) do
    redis.call('HDEL', circuits, old)
    redis.call('ZREM', changes, old)
    redis.call('ZREM', expiries, old)
  end
  return circuit
end

local function open(id, rules, reason, failedProbes, since)
  local growth = rules.cooldown
  local cooldown = math.ceil(math.min(growth.maxDelay, growth.delay * growth.factor ^ failedProbes))
  return publish(id, {
    state = 'open', by = me, reason = reason, failedProbes = failedProbes, cooldown = cooldown,
    openUntil = since + cooldown, maxProbes = rules.maxProbes, probes = {}, passed = {},
  })
end
`;

const PROBES = `
local function size(map)
  local count = 0
  for _ in pairs(map) do count = count + 1 end
  return count
end

-- A probe that hangs, or whose instance died, gives way after one cooldown.
local function nextProbeAt(circuit)
  local taken, firstFree = size(circuit.passed), nil
  for token, expiry in pairs(circuit.probes) do
    if expiry <= now then
      circuit.probes[token] = nil
    else
      taken, firstFree = taken + 1, math.min(firstFree or expiry, expiry)
    end
  end
  return taken >= circuit.maxProbes and firstFree or circuit.openUntil
end

local function finishProbe(id, circuit, rules, result)
  if circuit.state ~= 'open' or circuit.epoch ~= result.epoch then return circuit end
  if result.outcome == 'failed' then
    return open(id, rules, 'probe-failed', circuit.failedProbes + 1, now)
  end
  circuit.probes[result.token] = nil
  if result.outcome == 'passed' then circuit.passed[result.token] = true end
  if size(circuit.passed) >= circuit.maxProbes then circuit = {state = 'closed', by = me} end
  return publish(id, circuit)
end

local notBefore = {}
local function claim(id, circuit, tallies, token)
  if circuit.state ~= 'open' then return circuit.state == 'closed' end
  if circuit.probes[token] then return true end
  -- Or an instance with a broken network could fail every probe, and keep the fleet open.
  if circuit.reason == 'probe-failed' and circuit.by == me and hasOtherMembers(tallies) then
    notBefore[id] = circuit.openUntil + math.min(circuit.cooldown, ${YIELD_MS})
  end
  if now < math.max(nextProbeAt(circuit), notBefore[id] or 0) then return false end
  circuit.probes[token] = now + circuit.cooldown
  publish(id, circuit)
  return true
end
`;

const EXCHANGE = `
local granted, wanted = {}, {}

local function hear(report, tallies)
  local id, rules, order, tally, alone = report.id, report.rules, report.order, report.tally, report.alone
  local circuit = load(id)
  for _, result in ipairs(report.results) do circuit = finishProbe(id, circuit, rules, result) end
  if order == 'reset' then
    circuit = publish(id, {state = 'closed', by = me})
  elseif circuit.state ~= 'tripped' and (order == 'trip' or (order == 'restore' and circuit.epoch == 0)) then
    circuit = publish(id, {state = 'tripped', by = me, reason = 'manual'})
  end
  for _, token in ipairs(report.claims) do
    if claim(id, circuit, tallies, token) then granted[#granted + 1] = token end
  end

  if tally then
    local counts = circuit.state == 'closed' and (request.seen >= circuit.epoch or circuit.by == me)
    enrol(tallies, rules, counts and circuit.epoch or 1, tally)
    local reason, voters
    if counts and not isRollCall then reason, voters = verdict(tallies, rules, circuit.epoch, tally) end
    if reason and voters > 1 then
      circuit = open(id, rules, reason, 0, now)
    elseif reason and alone and alone.forMs >= ${LONE_WITNESS_MS} then
      -- Any other user has had the time to make itself known.
      circuit = open(id, rules, reason, alone.failedProbes, now - alone.forMs)
    end
  end
  if circuit.state ~= 'closed' or report.asks or order or #report.results + #report.claims > 0 then
    wanted[id] = true
  end
end

for index, report in ipairs(request.reports) do hear(report, KEYS[4 + index]) end

local cursor, hasMore = stamp, false
if stamp > request.cursor then
  local page = redis.call('ZRANGEBYSCORE', changes, request.cursor + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, ${PAGE})
  for i = 1, #page, 2 do wanted[page[i]] = true end
  hasMore = #page == 2 * ${PAGE}
  if hasMore then cursor = tonumber(page[#page]) end
end

local reply = {cjson.encode({generation = generation, cursor = cursor, hasMore = hasMore, granted = table.concat(granted, ' ')})}
for id in pairs(wanted) do
  local circuit = load(id)
  local probeAt = circuit.state == 'open' and math.max(nextProbeAt(circuit), notBefore[id] or 0) or 0
  reply[#reply + 1] = cjson.encode({
    id = id, epoch = circuit.epoch, state = circuit.state, reason = circuit.reason,
    mine = circuit.by == me, failedProbes = circuit.failedProbes or 0,
    openForMs = math.max(0, (circuit.openUntil or 0) - now), probeInMs = math.max(0, probeAt - now),
  })
end
return reply
`;

/**
 * KEYS: circuits, changes, expiries, meta, and then the tallies of each report. ARGV: the request,
 * as JSON. Returns a head and then each circuit, as JSON.
 */
export const SYNC_BREAKERS = script(`${NOW}
local request = cjson.decode(ARGV[1])
local me = request.instance
${BREAKER_VOTE}${CIRCUITS}${PROBES}${EXCHANGE}`);
