import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { now } from '../../core/clock.js';
import { isTransientStatus } from '../../core/error-shapes.js';

const MAX_LABELS = 20;

/** What the policies want the client to know. It is written last, over what the route set. */
export class ResponseNotes {
  retriesSpent = false;
  retryAfter: { readonly status: number; readonly at: number } | undefined;
  private readonly labels = new Set<string>();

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
    if (this.labels.size === 0) return undefined;
    return { 'x-degraded': [...this.labels].join(', '), 'cache-control': 'no-store' };
  }

  degraded(label: string): void {
    // Only what would break the header, or the list in it, is escaped.
    const wellFormed = Buffer.from(label).toString();
    const safe = wellFormed.replace(/[^\x20-\x7e]+|[,%]/gu, encodeURIComponent);
    if (this.labels.size < MAX_LABELS) this.labels.add(safe);
  }

  /** Takes on the labels of a stored `X-Degraded`, which are escaped already. */
  replayed(header: string): void {
    for (const label of header.split(', ')) {
      if (this.labels.size < MAX_LABELS) this.labels.add(label);
    }
  }

  private write(): void {
    const { response, labels, retryAfter } = this;
    if (labels.size > 0) {
      response.setHeader('X-Degraded', [...labels].join(', '));
      response.setHeader('Cache-Control', 'no-store');
    }
    if (retryAfter?.status === response.statusCode && !response.hasHeader('Retry-After')) {
      response.setHeader('Retry-After', Math.max(1, Math.ceil((retryAfter.at - now()) / 1000)));
    }
    if (this.retriesSpent && isTransientStatus(response.statusCode)) {
      response.setHeader('X-Should-Retry', 'false');
    }
  }
}
