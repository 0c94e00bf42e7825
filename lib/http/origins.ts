/** These say what is wanted and what is sent, and nothing of who asks. */
const FOR_ANY_ORIGIN = new Set([
  'accept',
  'accept-encoding',
  'accept-language',
  'cache-control',
  'content-encoding',
  'content-language',
  'content-length',
  'content-type',
  'if-match',
  'if-modified-since',
  'if-none-match',
  'if-range',
  'if-unmodified-since',
  'pragma',
  'range',
  'user-agent',
]);

const NAMES_AN_ORIGIN = /^\s*(https?:|data:|blob:|[a-z][a-z\d+.-]*:\/\/|[/\\]{2})/i;

/** Appends to the base's path, with or without slashes between them. */
export function resolveUrl(target: string, base: URL): URL {
  if (NAMES_AN_ORIGIN.test(target) || /^([?#]|$)/.test(target)) return new URL(target, base);
  // Behind the origin and a slash, no text can name another host.
  return new URL(`${base.href.replace(/\/$/, '')}/${target.replace(/^\//, '')}`);
}

/** Removes what was meant for one origin, since any custom header may be a secret. Names those. */
export function stripPrivateHeaders(headers: Headers): string[] {
  const names = [...headers.keys()].filter((name) => !FOR_ANY_ORIGIN.has(name));
  for (const name of names) headers.delete(name);
  return names;
}
