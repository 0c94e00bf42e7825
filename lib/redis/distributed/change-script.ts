import { script } from '../script-runner.js';
import { NOW } from './limit-scripts.js';

/**
 * Stores live changes, drops those that have ended, and gives the others.
 * KEYS: texts, ends. ARGV and the reply: an id, its text and its time to live, for each change.
 */
export const SYNC_CHANGES = script(`${NOW}
local texts, ends, reply, longest = KEYS[1], KEYS[2], {}, 0
for i = 1, #ARGV, 3 do
  redis.call(ARGV[i + 1] == '' and 'HSET' or 'HSETNX', texts, ARGV[i], ARGV[i + 1])
  redis.call('ZADD', ends, now + ARGV[i + 2], ARGV[i])
end
local all = redis.call('ZRANGE', ends, 0, -1, 'WITHSCORES')
for i = 1, #all, 2 do
  local id, left, text = all[i], all[i + 1] - now, redis.call('HGET', texts, all[i])
  if left > 0 and text then
    longest = left
    for _, part in ipairs({id, text, left}) do table.insert(reply, part) end
  else
    redis.call('HDEL', texts, id)
    redis.call('ZREM', ends, id)
  end
end
if #ARGV > 0 and longest > 0 then
  redis.call('PEXPIRE', texts, longest)
  redis.call('PEXPIRE', ends, longest)
end
return reply
`);
