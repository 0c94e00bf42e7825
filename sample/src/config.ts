import type { BackendUrls } from './backends/backend-urls.js';

const production = process.env.NODE_ENV === 'production';

/** An empty variable counts as unset: an empty HOST must not mean every interface. */
const text = (name: string): string | undefined => process.env[name]?.trim() || undefined;

function wholeNumber(name: string, fallback: number, min: number, max: number): number {
  const given = text(name) ?? String(fallback);
  const value = Number(given);
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new Error(`${name} must be a whole number from ${min} to ${max}, not "${given}".`);
}

/** The error leaves out the value, which may hold a password. */
function url(name: string, ...starts: string[]): string | undefined {
  const given = text(name);
  if (!given || starts.some((start) => given.startsWith(start))) return given;
  throw new Error(`${name} must begin with ${starts.join(' or ')}`);
}

/** All four, or none for the fakes. A fake gateway must never tell a real customer "paid". */
function backendUrls(): BackendUrls | undefined {
  const names = ['CATALOG_URL', 'RECOMMENDATIONS_URL', 'RECENTLY_VIEWED_URL', 'GATEWAY_URL'];
  const [catalog, recommendations, recent, gateway] = names.map((name) =>
    url(name, 'http://', 'https://')?.replace(/\/$/, ''),
  );
  if (catalog && recommendations && recent && gateway) {
    return { catalog, recommendations, 'recently-viewed': recent, gateway };
  }
  if (!production && !names.some(text)) return undefined;
  const missing = names.filter((name) => !text(name)).join(', ');
  throw new Error(`Set ${missing}. The fakes run only outside production, with no backend set.`);
}

const redisUrl = url('REDIS_URL', 'redis://', 'rediss://');
const databaseUrl = url('DATABASE_URL', 'postgres://', 'postgresql://');
if (production && !redisUrl && !databaseUrl) {
  throw new Error('Set DATABASE_URL or REDIS_URL: production needs a store that outlives it.');
}

export const config = {
  production,
  host: text('HOST') ?? '127.0.0.1',
  port: wholeNumber('PORT', 3000, 0, 65_535),
  redisUrl,
  databaseUrl,
  backendUrls: backendUrls(),
  operatorPassword: text('OPERATOR_PASSWORD'),
  maxPendingOrders: wholeNumber('MAX_PENDING_ORDERS', 1000, 1, 10_000),
  // Watchers restart with SIGTERM too, and have no load balancer to wait for.
  drainSeconds: wholeNumber('DRAIN_SECONDS', production ? 5 : 0, 0, 600),
  graceSeconds: wholeNumber('GRACE_SECONDS', 15, 0, 600),
};
