/** A set of callbacks, of which one that throws harms neither the others nor the notifier. */
export class Listeners<T> {
  private readonly callbacks = new Set<(value: T) => void>();

  constructor(private readonly onError: (error: unknown) => void) {}

  get size(): number {
    return this.callbacks.size;
  }

  /** Returns the function that removes the callback. */
  add(callback: (value: T) => void): () => void {
    this.callbacks.add(callback);
    return () => this.callbacks.delete(callback);
  }

  notify(value: T): void {
    if (this.callbacks.size === 0) return;
    for (const callback of this.callbacks) {
      try {
        callback(value);
      } catch (error) {
        this.onError(error);
      }
    }
  }
}
