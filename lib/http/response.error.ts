/** Carries a 4xx or 5xx response through the policies. The caller gets the response itself. */
export class HttpResponseError extends Error {
  override readonly name = 'HttpResponseError';
  readonly status: number;
  /** Set so that it is classified as `cancelled`. */
  readonly code: 'ABORT_ERR' | undefined;

  constructor(
    readonly response: Response,
    origin: string,
    causedByClientDeadline: boolean,
  ) {
    // The path and query may hold secrets, and this goes into logs.
    super(`${origin} answered ${response.status}`);
    this.status = response.status;
    this.code = causedByClientDeadline ? 'ABORT_ERR' : undefined;
  }
}
