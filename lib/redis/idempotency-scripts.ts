import { script } from './script-runner.js';

/*
 * The stored format, version 1, is one string a key:
 *
 *   1 <claimed|recovered> <owner> <fingerprint> <ttlMs>
 *   1 done <owner> <fingerprint> <ttlMs>\n<record>
 *
 * A claim expires `ttlMs` after its lease, so the lease holds while more than `ttlMs` is left.
 * That is the server's clock, at no extra command.
 */

const READ = `
local key, me = KEYS[1], ARGV[1]
local value = redis.call('GET', key)
local state, owner, fingerprint, ttl
if value then
  state, owner, fingerprint, ttl = string.match(value, '^1 (%l+) (%S*) (%S*) (%d+)')
  if not state then
    return redis.error_reply('ERR ' .. key .. ' is not an idempotency record of format 1')
  end
end
local function header(newState, newFingerprint, newTtl)
  return '1 ' .. newState .. ' ' .. me .. ' ' .. newFingerprint .. ' ' .. newTtl
end`;

/**
 * ARGV: owner, fingerprint, ttl, lease + ttl, take over (0 or 1), and optionally 'inspect'.
 * Gives a state, or the whole value if it is done; when inspecting, that and `INFO memory`.
 */
export const CLAIM = script(`${READ}
local function take(newState)
  redis.call('SET', key, header(newState, ARGV[2], ARGV[3]), 'PX', ARGV[4])
  return newState
end
local function claim()
  if not value then return take('claimed') end
  if fingerprint ~= ARGV[2] and fingerprint ~= '' and ARGV[2] ~= '' then return 'mismatch' end
  if state == 'done' then return value end
  if owner == me then return take(state) end
  if redis.call('PTTL', key) > tonumber(ttl) then return 'running' end
  if ARGV[5] == '1' then return take('recovered') end
  return 'unknown'
end
if not ARGV[6] then return claim() end
local answer, info = claim(), redis.pcall('INFO', 'memory')
return {answer, type(info) == 'string' and info or ''}`);

/** ARGV: owner, ttl, lease + ttl. */
export const RENEW = script(`${READ}
if owner ~= me then return 0 end
if state ~= 'done' then redis.call('SET', key, header(state, fingerprint, ARGV[2]), 'PX', ARGV[3]) end
return 1`);

/** ARGV: owner, ttl, record. */
export const COMPLETE = script(`${READ}
if owner ~= me then return 0 end
redis.call('SET', key, header('done', fingerprint, ARGV[2]) .. '\\n' .. ARGV[3], 'PX', ARGV[2])
return 1`);

/** ARGV: owner. */
export const RELEASE = script(`${READ}
if owner ~= me or state == 'done' then return 0 end
if state == 'recovered' then return redis.call('PEXPIRE', key, ttl) end
return redis.call('DEL', key)`);
