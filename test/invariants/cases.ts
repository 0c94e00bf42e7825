/** `PROPERTY_SCALE=100` runs a hundred times the cases; `PROPERTY_SEED` draws other ones. */
export const cases = (usual: number) => ({
  numRuns: Math.ceil(usual * Number(process.env.PROPERTY_SCALE ?? 1)),
  seed: Number(process.env.PROPERTY_SEED ?? 1),
});

export const timeLimitMs = 120_000 * Math.max(1, Number(process.env.PROPERTY_SCALE ?? 1));
