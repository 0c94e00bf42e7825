import { ignore } from '../util/objects.js';

const MAX_PEEKED_BYTES = 16_384;
/** The caller's response is held back for no longer than this. */
const PEEK_MS = 250;

/** Carries a 4xx or 5xx response through the policies. The caller gets the response itself. */
export class HttpResponseError extends Error {
  override readonly name = 'HttpResponseError';
  readonly status: number;

  constructor(
    readonly response: Response,
    origin: string,
    /** The body, where the status alone does not say whether a retry can help. */
    readonly data: string | undefined,
  ) {
    // The path and query may hold secrets, and this goes into logs.
    super(`${origin} answered ${response.status}`);
    this.status = response.status;
  }
}

/** A copy of a short JSON body of a 403 or 429, which may name a rate limit or a lack of credit. */
export async function peekAtReason(response: Response): Promise<string | undefined> {
  const isJson = response.headers.get('content-type')?.includes('json');
  if (![403, 429].includes(response.status) || !isJson || !response.body) return undefined;
  const reader = (response.clone().body as ReadableStream<Uint8Array>).getReader();
  // Not awaited: it resolves only when the caller's branch is done too.
  const stop = (): void => void reader.cancel().catch(ignore);
  const timer = setTimeout(stop, PEEK_MS);
  let body = Buffer.alloc(0);
  try {
    while (body.length <= MAX_PEEKED_BYTES) {
      const { value } = await reader.read();
      if (!value) return body.toString();
      body = Buffer.concat([body, value]);
    }
  } catch {
    // The caller meets the same error when it reads the body.
  } finally {
    clearTimeout(timer);
    stop();
  }
  return undefined;
}
