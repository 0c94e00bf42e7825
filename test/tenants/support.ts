import { request } from 'node:http';

export interface Sent {
  user?: unknown;
  headers?: Record<string, string | string[]>;
  path?: string;
  body?: unknown;
}

/** Signs in whoever the request says it is. The header's name marks it as no part of an identity. */
export const signIn = {
  canActivate(context) {
    const args = context.getArgs();
    const incoming = context.getType() === 'graphql' ? args[2].req : args[0];
    const user = incoming.headers['x-trace-user'];
    if (user) incoming.user = JSON.parse(user);
    return true;
  },
};

/** Not fetch, which sets `Host` by itself. With a body it is a POST. */
export function send(url: string, { user, headers, path = '/', body }: Sent) {
  const all = {
    ...(body !== undefined && { 'content-type': 'application/json' }),
    ...(user !== undefined && { 'x-trace-user': JSON.stringify(user) }),
    ...headers,
  };
  return new Promise<{ status: number; text: string; replayed: boolean }>((resolve, reject) => {
    const method = body === undefined ? 'GET' : 'POST';
    request(url + path, { method, headers: all }, async (reply) => {
      const text = Buffer.concat(await reply.toArray()).toString();
      resolve({
        status: reply.statusCode!,
        text,
        replayed: 'idempotent-replayed' in reply.headers,
      });
    })
      .on('error', reject)
      .end(body === undefined ? undefined : JSON.stringify(body));
  });
}

export const jwt = (claims: object) =>
  `Bearer e30.${Buffer.from(JSON.stringify(claims)).toString('base64url')}.sig`;
