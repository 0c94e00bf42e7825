import { unescape } from 'node:querystring';
import { MAX_LABELS } from '../../context/degradations.js';

/** The labels of the fallbacks that went into one reply. */
export class DegradedLabels {
  private readonly labels = new Set<string>();

  get all(): string[] {
    return [...this.labels];
  }

  /** Their `X-Degraded`; nothing, if nothing fell back. */
  get header(): string | undefined {
    // Only what would break the header, or the list in it, is escaped.
    const escape = (label: string): string =>
      label.replace(/[^\x20-\x7e]+|[,%]/gu, encodeURIComponent);
    return this.labels.size > 0 ? this.all.map(escape).join(', ') : undefined;
  }

  add(label: string): void {
    if (this.labels.size < MAX_LABELS) this.labels.add(label);
  }

  /** Takes on the labels of a stored header. */
  merge(header: string): void {
    for (const label of header.split(', ')) this.add(unescape(label));
  }
}
