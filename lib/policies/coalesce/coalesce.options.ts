import { type Numeric, schema, type UserValue } from '../../contract/index.js';

export interface CoalesceOptions {
  /** Which calls share a run. Default on a route, which it adds to: URL and caller. Else required. */
  key?: (...args: UserValue[]) => unknown;
  /** States that a route's result is the same for every user of a tenant. Default: false. */
  public?: boolean;
  /** How many runs are shared at once. Past that, a call runs by itself. Default: 10,000. */
  maxKeys?: Numeric;
  /** How many calls may share one run. Past that, another run begins. Default: 10,000. */
  maxWaiters?: Numeric;
}

export interface CoalesceSettings {
  readonly key?: (...args: unknown[]) => unknown;
  readonly public: boolean;
  readonly maxKeys: number;
  readonly maxWaiters: number;
}

export const coalesceSchema = schema.options({
  key: schema.optional(schema.callback<(...args: unknown[]) => unknown>()),
  public: schema.optional(schema.flag, false),
  maxKeys: schema.optional(schema.wholeNumber(1, 10_000_000), 10_000),
  maxWaiters: schema.optional(schema.wholeNumber(1, 10_000_000), 10_000),
});
