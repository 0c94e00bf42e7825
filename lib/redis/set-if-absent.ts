import { messageOf } from '../classify/errors.js';
import type { RedisClient } from './redis-client.js';

interface Setter {
  set(key: string, value: string, ...options: unknown[]): Promise<string | Buffer | null>;
}

/** `null` if it set the key; else the key's value, or `undefined` if the server would not say. */
export type SetIfAbsent = (
  key: string,
  value: string,
  lifetimeMs: number,
) => Promise<string | Buffer | null | undefined>;

/** `SET … NX GET`, which costs the server a fraction of what a script does. */
export function setIfAbsent(client: RedisClient): SetIfAbsent {
  const setter = client as unknown as Setter;
  const isNodeRedis = 'evalSha' in client;
  let supported = true;

  const refused = (error: unknown): undefined => {
    const message = messageOf(error);
    // Before Redis 7, NX and GET do not go together.
    if (message.startsWith('ERR syntax error')) supported = false;
    // A full server refuses every SET, and still lets a script read a result.
    else if (!message.startsWith('OOM ')) throw error;
    return undefined;
  };

  return (key, value, ms) => {
    if (!supported) return Promise.resolve(undefined);
    const reply = isNodeRedis
      ? setter.set(key, value, {
          expiration: { type: 'PX', value: ms },
          condition: 'NX',
          GET: true,
        })
      : setter.set(key, value, 'PX', ms, 'NX', 'GET');
    return reply.catch(refused);
  };
}
