/** An empty variable counts as unset: an empty HOST must not mean every interface. */
const text = (name: string, fallback: string): string => process.env[name]?.trim() || fallback;

function wholeNumber(name: string, fallback: number, min: number, max: number): number {
  const given = text(name, String(fallback));
  const value = Number(given);
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new Error(`${name} must be a whole number from ${min} to ${max}, not "${given}".`);
}

export const config = {
  host: text('HOST', '127.0.0.1'),
  port: wholeNumber('PORT', 3000, 0, 65_535),
  maxPendingOrders: wholeNumber('MAX_PENDING_ORDERS', 1000, 1, 10_000),
};
