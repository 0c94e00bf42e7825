export interface BackoffSettings {
  readonly delay: number;
  readonly factor: number;
  readonly maxDelay: number;
  readonly jitter: 'full' | 'equal' | 'decorrelated' | 'none';
}

/** `delay × factor^steps`, at most `maxDelay`. */
export function grown(delay: number, factor: number, steps: number, maxDelay: number): number {
  // 0 × Infinity would be NaN.
  return delay === 0 ? 0 : Math.min(maxDelay, delay * factor ** steps);
}

/** The wait after `attempt` failed. `previousMs` is the wait before it, if there was one. */
export function backoffMs(
  { delay, factor, maxDelay, jitter }: BackoffSettings,
  attempt: number,
  previousMs: number | undefined,
  random: () => number,
): number {
  const ceiling = grown(delay, factor, attempt - 1, maxDelay);
  switch (jitter) {
    case 'none':
      return ceiling;
    case 'full':
      return random() * ceiling;
    case 'equal':
      return (ceiling + random() * ceiling) / 2;
    case 'decorrelated':
      return Math.min(maxDelay, delay + random() * (3 * Math.max(delay, previousMs ?? 0) - delay));
  }
}
