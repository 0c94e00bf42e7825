/** How long an instance that has had no calls still counts as a user of the dependency. */
const MEMBER_MS = 600_000;
/** In a larger fleet, the tallies of one breaker are added up at most this often. */
const SMALL_FLEET = 50;
const COUNT_EVERY_MS = 200;
const SWEEP_EVERY_MS = 60_000;

/**
 * Lua. `enrol` stores an instance's tally, and `verdict` gives the reason to open, if there is one.
 * The totals must reach the threshold, and so must most instances each by itself. One that fails
 * fast may outnumber the calls of all others, but it has only one vote.
 */
export const BREAKER_VOTE = `
local function enrol(tallies, rules, epoch, tally)
  local entry = string.format('%.0f %.0f %.0f %.0f %.0f', now, epoch, tally.calls, tally.failed, tally.slow)
  redis.call('HSET', tallies, me, entry)
  redis.call('PEXPIRE', tallies, math.max(${MEMBER_MS}, rules.windowMs))
end

-- Newest first. A tally from before the last transition says only that its instance is there,
-- so that those who fail first after a recovery are no majority.
local function members(tallies, rules, epoch)
  local found, fields = {}, redis.call('HGETALL', tallies)
  for i = 1, #fields, 2 do
    local at, of, calls, failed, slow = string.match(fields[i + 1], '(%d+) (%d+) (%d+) (%d+) (%d+)')
    if at and now - at > math.max(${MEMBER_MS}, rules.windowMs) then
      redis.call('HDEL', tallies, fields[i])
    elseif at and tonumber(of) == epoch then
      found[#found + 1] = {at = tonumber(at), calls = tonumber(calls), failed = tonumber(failed), slow = tonumber(slow)}
    elseif at then
      found[#found + 1] = {at = tonumber(at), calls = 0, failed = 0, slow = 0}
    end
  end
  table.sort(found, function(a, b) return a.at > b.at end)
  return found
end

local function votesFor(tally, field, threshold)
  return threshold and tally.calls > 0 and tally[field] * 100 >= threshold * tally.calls
end

local function isCarried(voters, calls, field, threshold)
  local bad, votes = 0, 0
  for _, voter in ipairs(voters) do
    bad = bad + voter[field]
    if votesFor(voter, field, threshold) then votes = votes + 1 end
  end
  return bad * 100 >= threshold * calls and votes * 2 > #voters
end

-- While nobody votes for opening, the tallies are read only to sweep out those of dead instances.
local function isCountDue(tallies, rules, tally)
  local counted, voted = string.match(redis.call('HGET', tallies, 'count') or '0 0', '(%d+) (%d+)')
  if votesFor(tally, 'failed', rules.failureRate) or votesFor(tally, 'slow', rules.slowRate) then voted = now end
  local gap = ${SWEEP_EVERY_MS}
  if now - voted < rules.windowMs then
    gap = redis.call('HLEN', tallies) > ${SMALL_FLEET} and ${COUNT_EVERY_MS} or 0
  end
  if math.abs(now - counted) < gap then return false end
  redis.call('HSET', tallies, 'count', string.format('%.0f %.0f', now, voted))
  return true
end

local function verdict(tallies, rules, epoch, tally)
  if not isCountDue(tallies, rules, tally) then return end

  -- Those in the window, and then older ones until there are enough calls and a second opinion.
  local voters, calls = {}, 0
  for _, member in ipairs(members(tallies, rules, epoch)) do
    if now - member.at >= rules.windowMs and calls >= rules.minimumCalls and #voters >= 2 then break end
    voters[#voters + 1] = member
    calls = calls + member.calls
  end
  if calls < rules.minimumCalls then return end
  if isCarried(voters, calls, 'failed', rules.failureRate) then return 'failures', #voters end
  if rules.slowRate and isCarried(voters, calls, 'slow', rules.slowRate) then return 'slow-calls', #voters end
end

local function hasOtherMembers(tallies)
  local mine = redis.call('HEXISTS', tallies, me) + redis.call('HEXISTS', tallies, 'count')
  return redis.call('HLEN', tallies) > mine
end
`;
