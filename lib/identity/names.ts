// What the name of a header, cookie, claim or field says of its value.
import { LRUCache } from 'lru-cache';

const MAX_KNOWN_NAMES = 256;
const MAX_KNOWN_LENGTH = 64;

/** `X-Tenant-ID` and `tenantId` as ` x tenant id ` and ` tenant id `. */
function wordsOf(name: string): string {
  const spaced = name.replace(/([a-z\d])([A-Z])/g, '$1 $2').replace(/[^a-z\d]+/gi, ' ');
  return ` ${spaced.toLowerCase().trim()} `;
}

function hasAny(phrases: string): (name: string) => boolean {
  const pattern = new RegExp(` (${phrases.trim().split(/,\s*/).join('|')}) `);
  // The same few names come with every request.
  const known = new LRUCache<string, boolean>({ max: MAX_KNOWN_NAMES });
  return (name) => {
    let matches = known.get(name);
    if (matches !== undefined) return matches;
    matches = pattern.test(wordsOf(name));
    if (name.length <= MAX_KNOWN_LENGTH) known.set(name, matches);
    return matches;
  };
}

const mentionsTenant = hasAny(`
  tenant\\w*, tid, org, orgid, organi[sz]ation\\w*, workspace\\w*, company\\w*, realm, merchant\\w*`);
const namesStanding = hasAny('roles?, permissions?, scopes?, admin, access');

/** All the users of a tenant have it in common, as they do not their `org_role`. */
export function namesTenant(name: string): boolean {
  return mentionsTenant(name) && !namesStanding(name);
}

/** It says for whom a request is made. */
export const namesParty = hasAny(`
  account, customer, team, shop, store, project, user(?! agent), user(name|id), email, identity,
  principal, subject, cert, groups?, roles?`);

/** It tells one caller from another, whatever its type. */
export const namesId = hasAny(
  'id, ids, uuid, sub, account, customer, client, team, shop, store, project',
);

/** A secret, which stands for a caller and is replaced now and then. */
export const namesCredential = hasAny(`
  authorization, auth, token, jwt, session\\w*, sid, sess\\w*, \\w+sessid, jsessionid, secret, api key, apikey`);

/** It differs between two deliveries of one request. */
export const namesDelivery = hasAny(`
  trace\\w*, span(id)?, b3, baggage, correlation\\w*, request ?id, req ?id, invocation id, request start,
  idempotency, nonce, csrf, xsrf, signature, hmac, timestamp, delivery(?= $| id| count| number| time),
  redelivery, attempts?, retry, retries, timeout, datadog, newrelic, sentry, dynatrace, instana, sw8,
  queue start, timer, connect time, route time`);

/** A claim that a new token has anew, or a time that is kept with a user. */
export const namesRenewal = hasAny(`
  iat, exp, nbf, jti, uti, aio, rh, fva, (at|c) hash, auth time, expires\\w*, expiry, last \\w+, \\w+ at`);

const mentionsPlumbing = hasAny(`
  host, authority, method, path, scheme, connection, keep alive, content, transfer, encoding, te, expect,
  user agent, date, via, forwarded, real ip, client ip, cache, pragma, priority, if, origin, referer, sec,
  dnt, upgrade, cf, cdn, cloudfront, amz, amzn, envoy, vercel, fly, azure, arr, varnish, stainless`);

/** A header that a proxy or a client library adds by itself, other than the user that it signed in. */
export function namesPlumbing(name: string): boolean {
  return mentionsPlumbing(name) && (!namesParty(name) || /^sec-|^if-/.test(name));
}

const BALANCER_COOKIE =
  /^(AWS[AE]LB|GCI?LB|ARRAffinity|ApplicationGatewayAffinity|BIGipServer|NSC_|INGRESSCOOKIE$|SERVERID$|ROUTE(ID)?$|__cf|_cf|cf_|_ga|_gid$|_gcl|_fbp$|_dd_s$|_hj|ajs_|ak_bmsc$|bm_s)/i;

/** A cookie of a load balancer, a CDN or an analytics script. */
export function namesBalancerCookie(name: string): boolean {
  return BALANCER_COOKIE.test(name);
}

/** A field in which a webhook's sender counts its deliveries. */
export const namesDeliveryCounter = hasAny(`
  attempts?, retry, retries, redelivery, delivery (count|number), deliveries, pending webhooks`);
