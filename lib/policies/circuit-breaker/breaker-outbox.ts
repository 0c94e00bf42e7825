import type { BreakerReport, ProbeResult } from '../../fleet/distributed-state.js';

type Letters = Pick<BreakerReport, 'order' | 'results' | 'claims' | 'asks'>;

/** What one breaker has yet to tell the fleet. Orders and results outlast an outage. */
export class BreakerOutbox {
  /** The latest order replaces those before it. */
  order: BreakerReport['order'];
  asks = false;
  private results: ProbeResult[] = [];
  private readonly claims = new Map<string, (granted: boolean) => void>();

  /** While it has, what the fleet says of the breaker is out of date. */
  get hasNews(): boolean {
    return this.order !== undefined || this.results.length > 0;
  }

  claim(token: string): Promise<boolean> {
    return new Promise((resolve) => this.claims.set(token, resolve));
  }

  /** For when the fleet cannot be asked. */
  grantClaims(): void {
    for (const answer of this.claims.values()) answer(true);
    this.claims.clear();
  }

  addResult(result: ProbeResult, maxProbes: number): void {
    this.claims.delete(result.token);
    // A failure that could not be told must not undo the success that followed it.
    if (result.outcome === 'passed') {
      this.results = this.results.filter(({ outcome }) => outcome !== 'failed');
    }
    if (this.results.push(result) > 2 * maxProbes) this.results.shift();
  }

  /** `settle` takes the claims that were granted, or nothing if the fleet did not answer. */
  take(): Letters & { settle: (granted: readonly string[] | undefined) => void } {
    const { order, results, asks } = this;
    const claims = new Map(this.claims);
    this.order = undefined;
    this.results = [];
    this.asks = false;
    this.claims.clear();

    const settle = (granted: readonly string[] | undefined): void => {
      for (const [token, answer] of claims) answer(granted?.includes(token) ?? true);
      if (granted) return;
      this.order ??= order;
      this.results.unshift(...results);
      this.asks ||= asks;
    };
    return { order, results, asks, claims: [...claims.keys()], settle };
  }
}
