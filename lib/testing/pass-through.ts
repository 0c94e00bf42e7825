import { unitTest } from '../context/unit-test.js';

export interface PassThroughOptions {
  /** What `currentTransaction()` gives, such as a mock with `query`. Default: it throws. */
  transaction?: unknown;
}

/** Makes every decorated method run as if it had no decorator, until the returned function is called. */
export function passThrough({ transaction }: PassThroughOptions = {}): () => void {
  const earlier = unitTest.current;
  unitTest.current = { transaction };
  return () => {
    unitTest.current = earlier;
  };
}
