import type { Overview } from '../view.js';

const TIMEOUT_MS = 8000;

/** The server answered, and said no. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** Routes are found from the page's own address, which holds under any prefix or proxy. */
async function request(method: string, route: string, query: object): Promise<unknown> {
  // The page's query goes along, for a guard that reads it.
  const url = new URL(`${location.origin}${location.pathname.replace(/\/*$/, '/')}${route}`);
  url.search = location.search;
  for (const [name, value] of Object.entries(query)) {
    if (typeof value === 'string') url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  const response = await fetch(url, {
    method,
    headers: { 'X-Requested-With': 'fetch' },
    redirect: 'manual',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response.json();
  if (response.type === 'opaqueredirect') throw new Refusal(401, 'Reload the page to sign in.');
  const body = (await response.json().catch(() => null)) as { message?: unknown } | null;
  const message = typeof body?.message === 'string' ? body.message : `HTTP ${response.status}`;
  throw new Refusal(response.status, message);
}

export async function fetchOverview(filter: string): Promise<Overview> {
  const overview = (await request('GET', 'state', { filter })) as Partial<Overview> | null;
  if (!overview?.dependencies) throw new Error('The answer is not from the dashboard.');
  return overview as Overview;
}

export async function act(action: string, query: object): Promise<void> {
  await request('POST', action, query);
}
