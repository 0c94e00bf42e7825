import type { IncomingHttpHeaders } from 'node:http';

/**
 * Whether a browser made this request for another origin's page. A preflight is not enough, as the
 * application may allow every origin with credentials; so only headers that no script can set are
 * believed, which rules out `X-Forwarded-Host`.
 */
export function isCrossOrigin({ origin, host, ...headers }: IncomingHttpHeaders): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  // Browsers leave that header out on plain HTTP.
  if (origin === undefined) return false;
  return !URL.canParse(origin) || new URL(origin).host !== (host ?? headers[':authority']);
}
