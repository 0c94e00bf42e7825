/** Happens once, and ends the waits that listen for it. Unlike a signal, it bears 100,000 of them. */
export class Interruption {
  hasFired = false;
  private readonly listeners = new Set<() => void>();

  /** Returns the function that stops listening. */
  add(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  fire(): void {
    this.hasFired = true;
    for (const listener of [...this.listeners]) listener();
  }
}
