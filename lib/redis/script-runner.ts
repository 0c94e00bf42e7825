import { createHash } from 'node:crypto';
import { messageOf, ResilienceConfigError } from '../classify/errors.js';
import { isObject } from '../util/objects.js';
import type { RedisClient } from './redis-client.js';

export interface Script {
  readonly source: string;
  readonly sha: string;
}

export function script(source: string): Script {
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/**
 * On a Cluster, the keys of one run need one hash slot. A client may resend a run whose reply was
 * lost, or send it long after it was asked to, and it waits for a frozen server without end.
 */
export type RunScript = (script: Script, keys: string[], args: string[]) => Promise<unknown>;

/**
 * One round trip a run, and a second where the server has forgotten the script, as after a restart.
 * Later runs overtake such a one, so a script that the server may not know goes by its source.
 */
export function scriptRunner(client: RedisClient, where: string): RunScript {
  const { bySha, bySource } = commandsOf(client, where);
  const known = new Set<string>();
  const teach: RunScript = ({ sha, source }, keys, args) => {
    known.add(sha);
    return bySource(source, keys, args);
  };
  return (script, keys, args) => {
    if (!known.has(script.sha)) return teach(script, keys, args);
    return bySha(script.sha, keys, args).catch((error: unknown) => {
      if (!messageOf(error).includes('NOSCRIPT')) throw error;
      known.clear();
      return teach(script, keys, args);
    });
  };
}

type Command = (script: string, keys: string[], args: string[]) => Promise<unknown>;

function commandsOf(client: RedisClient, where: string): { bySha: Command; bySource: Command } {
  const given: unknown = client;
  if (isObject(given)) {
    if ('evalSha' in client) {
      return {
        bySha: (sha, keys, args) => client.evalSha(sha, { keys, arguments: args }),
        bySource: (source, keys, args) => client.eval(source, { keys, arguments: args }),
      };
    }
    if ('evalsha' in client) {
      return {
        bySha: (sha, keys, args) => client.evalsha(sha, keys.length, ...keys, ...args),
        bySource: (source, keys, args) => client.eval(source, keys.length, ...keys, ...args),
      };
    }
  }
  throw new ResilienceConfigError(
    where,
    'its first argument must be a client: `new Redis(url)` from ioredis, or ' +
      '`await createClient({ url }).connect()` from redis.',
  );
}
