const MAX_LABELS = 20;

/** The labels of the fallbacks that went into one reply, as its `X-Degraded` lists them. */
export class DegradedLabels {
  private readonly labels = new Set<string>();

  /** Nothing, if nothing fell back. */
  get header(): string | undefined {
    return this.labels.size > 0 ? [...this.labels].join(', ') : undefined;
  }

  add(label: string): void {
    // Only what would break the header, or the list in it, is escaped.
    this.addEscaped(label.replace(/[^\x20-\x7e]+|[,%]/gu, encodeURIComponent));
  }

  /** Takes on the labels of a stored header. */
  merge(header: string): void {
    for (const label of header.split(', ')) this.addEscaped(label);
  }

  private addEscaped(label: string): void {
    if (this.labels.size < MAX_LABELS) this.labels.add(label);
  }
}
