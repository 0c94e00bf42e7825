/** Collects, for an `@Idempotent` call, whether anything below it may have had an effect unseen. */
export class Doubt {
  private isRaised = false;
  /** Attempts of nested calls that have not ended. */
  private running = 0;

  constructor(private readonly isUncertain: (error: unknown) => boolean) {}

  /** A call that is still under way, as beside one that failed in `Promise.all`, may yet act. */
  get exists(): boolean {
    return this.isRaised || this.running > 0;
  }

  raise(): void {
    this.isRaised = true;
  }

  attemptBegan(): void {
    this.running++;
  }

  /** `failure` is absent for a success. An attempt that was cut has no outcome to go by. */
  attemptEnded(failure?: { readonly error: unknown; readonly wasCut: boolean }): void {
    this.running--;
    if (failure && (failure.wasCut || this.isUncertain(failure.error))) this.raise();
  }
}
