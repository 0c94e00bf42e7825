import { script } from './script-runner.js';

/*
 * The stored format is one string a key. Format 2 adds the label, the steps and `failed` to format 1,
 * in a way that a release which knows only format 1 reads safely:
 *
 *   1 <claimed|recovered|failed> <owner> <fingerprint> <ttlMs>[ <label>][\n<step>]…
 *   1 done <owner> <fingerprint> <ttlMs>[ <label>]\n<record>
 *
 * A claim expires `ttlMs` after its lease, so the lease holds while more than `ttlMs` is left.
 * That is the server's clock, at no extra command.
 */

const HEADER = `'^1 (%l+) (%S*) (%S*) (%d+)()'`;

const READ = `
local key, me = KEYS[1], ARGV[1]
local value = redis.call('GET', key)
local state, owner, fingerprint, ttl, labelAt
if value then
  state, owner, fingerprint, ttl, labelAt = string.match(value, ${HEADER})
  if not state then
    return redis.error_reply('ERR ' .. key .. ' is not an idempotency record of format 1')
  end
end
local function header(newState, newOwner, newFingerprint, newTtl)
  return '1 ' .. newState .. ' ' .. newOwner .. ' ' .. newFingerprint .. ' ' .. newTtl
end
local function steps()
  local at = value and state ~= 'done' and string.find(value, '\\n', 1, true)
  return at and string.sub(value, at) or ''
end
local function isLeased()
  return state ~= 'done' and redis.call('PTTL', key) > tonumber(ttl)
end
local function free()
  if steps() == '' then return redis.call('DEL', key) end
  redis.call('SET', key, header('failed', '', fingerprint, ttl) .. string.sub(value, labelAt), 'PX', ttl)
  return 1
end
local function finish(newTtl, labelAndRecord)
  redis.call('SET', key, header('done', me, fingerprint, newTtl) .. labelAndRecord, 'PX', newTtl)
  return 1
end`;

/**
 * ARGV: owner, fingerprint, ttl, lease + ttl, take over (0 or 1), label, and optionally 'inspect'.
 * Gives a state with any steps, or the whole value if it is done; when inspecting, that and `INFO memory`.
 */
export const CLAIM = script(`${READ}
local function take(newState)
  local kept = steps()
  redis.call('SET', key, header(newState, me, ARGV[2], ARGV[3]) .. ARGV[6] .. kept, 'PX', ARGV[4])
  return newState .. kept
end
local function claim()
  if not value then return take('claimed') end
  if fingerprint ~= ARGV[2] and fingerprint ~= '' and ARGV[2] ~= '' then return 'mismatch' end
  if state == 'done' then return value end
  if state == 'failed' then return take('claimed') end
  if owner == me then return take(state) end
  if isLeased() then return 'running' end
  if ARGV[5] == '1' then return take('recovered') end
  return 'unknown'
end
if not ARGV[7] then return claim() end
local answer, info = claim(), redis.pcall('INFO', 'memory')
return {answer, type(info) == 'string' and info or ''}`);

/** ARGV: owner, ttl, lease + ttl. A full server refuses SET, and still takes PEXPIRE. */
export const RENEW = script(`${READ}
if owner ~= me then return 0 end
if state == 'done' then return 1 end
if ttl == ARGV[2] then return redis.call('PEXPIRE', key, ARGV[3]) end
redis.call('SET', key, header(state, me, fingerprint, ARGV[2]) .. string.sub(value, labelAt), 'PX', ARGV[3])
return 1`);

/** ARGV: owner, ttl, label and record. */
export const COMPLETE = script(`${READ}
if owner ~= me then return 0 end
return finish(ARGV[2], ARGV[3])`);

/** ARGV: owner. */
export const RELEASE = script(`${READ}
if owner ~= me or state == 'done' then return 0 end
if state == 'recovered' then return redis.call('PEXPIRE', key, ttl) end
return free()`);

/** ARGV: owner, steps. */
export const CHECKPOINT = script(`${READ}
if owner ~= me or state == 'done' then return 0 end
redis.call('APPEND', key, ARGV[2])
return 1`);

/** Gives the value and its lifetime, or an empty list. */
export const INSPECT = script(`${READ}
return value and {value, redis.call('PTTL', key)} or {}`);

/** ARGV: new owner, owner that was seen, and for a result: ttl, label and record. */
export const OVERRULE = script(`${READ}
if owner == me then return 1 end
if owner ~= ARGV[2] or isLeased() then return 0 end
if ARGV[4] then return finish(ARGV[3], ARGV[4]) end
return free()`);

/** For one node. ARGV: cursor, pattern, tag, and optionally 'unknown'. Gives the next cursor, then keys. */
export const FIND = script(`
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 500)
local found = {page[1]}
for _, key in ipairs(page[2]) do
  local head = redis.pcall('GETRANGE', key, 0, 400)
  local state, _, _, ttl, labelAt = string.match(type(head) == 'string' and head or '', ${HEADER})
  local tags = state and string.match(head, '^ (%S+)', labelAt)
  if tags and string.find(tags, ARGV[3], 1, true) then
    local isClaim = state == 'claimed' or state == 'recovered'
    if not ARGV[4] or (isClaim and redis.call('PTTL', key) <= tonumber(ttl)) then
      found[#found + 1] = key
    end
  end
end
return found`);

/** Shows what the client puts before each key, though not before a pattern. */
export const FULL_KEY = script('return KEYS[1]');
