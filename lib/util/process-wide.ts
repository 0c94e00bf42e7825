/** One value for the ESM and the CommonJS copy of this package, when a process loads both. */
export function processWide<T>(name: string, create: () => T): T {
  const shared = globalThis as Record<symbol, T | undefined>;
  return (shared[Symbol.for(`nestjs-ballast.${name}`)] ??= create());
}
