/** A repeatable stand-in for `Math.random`: Park and Miller's generator. */
export function seededRandom(seed) {
  const modulus = 2 ** 31 - 1;
  let state = seed;
  const next = () => (state = (state * 48_271) % modulus) / modulus;
  // The first values from a small seed are small too.
  for (let i = 0; i < 5; i++) next();
  return next;
}
