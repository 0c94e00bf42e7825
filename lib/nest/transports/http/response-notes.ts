import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { isTransientStatus } from '../../../classify/http-errors.js';
import { now } from '../../../core/clock.js';
import { DegradedLabels } from '../degraded-labels.js';

/** What the policies want the client to know. It is written last, over what the route set. */
export class ResponseNotes {
  retriesExhausted = false;
  retryAfter: { readonly status: number; readonly at: number } | undefined;
  readonly labels = new DegradedLabels();

  constructor(private readonly response: ServerResponse) {
    if (response.headersSent) return;
    onHeaders(response, () => {
      this.write();
    });
  }

  get tooLate(): boolean {
    return this.response.headersSent;
  }

  /** The headers that will say that the response is degraded, if it is. */
  get degradation(): Record<string, string> | undefined {
    const { header } = this.labels;
    return header === undefined ? undefined : { 'x-degraded': header, 'cache-control': 'no-store' };
  }

  private write(): void {
    const { response, labels, retryAfter } = this;
    const degraded = labels.header;
    if (degraded !== undefined) {
      response.setHeader('X-Degraded', degraded);
      response.setHeader('Cache-Control', 'no-store');
    }
    if (retryAfter?.status === response.statusCode && !response.hasHeader('Retry-After')) {
      response.setHeader('Retry-After', Math.max(1, Math.ceil((retryAfter.at - now()) / 1000)));
    }
    if (this.retriesExhausted && isTransientStatus(response.statusCode)) {
      response.setHeader('X-Should-Retry', 'false');
    }
  }
}
