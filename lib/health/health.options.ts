import * as v from 'valibot';
import { DEFAULT_GRACE_MS } from '../nest/application/shutdown.js';
import {
  duration,
  type Duration,
  durationOrZero,
  flag,
  oneOf,
  options,
  parsed,
} from '../support/options.js';

export type ProbeTag = 'live' | 'ready' | 'startup';

export interface ProbeOptions {
  /** The routes that run this check. Default: `['ready']`. */
  tags?: readonly ProbeTag[];
  /** Whether a failure fails `/ready` rather than degrading it. It always fails the other two. Default: false. */
  critical?: boolean;
  /** A check that takes longer has failed. Default: '800ms'. */
  timeout?: Duration;
  /** How long a result, good or bad, answers further probes. Default: '1s'. */
  cacheFor?: Duration;
}

export type RouteDecorator = ClassDecorator & MethodDecorator;

export interface ResilienceHealthOptions {
  /** Where `/live`, `/ready` and `/startup` are served. Default: 'health'. */
  path?: string;
  /** How long requests are still served after SIGTERM has failed `/ready`. Default: no drain. */
  drain?: Duration;
  /** How long running work may take to finish after the drain. Default: '15s'. */
  grace?: Duration;
  /** Put on the probes' controller and routes, such as your guard's `Public()`. Default: none. */
  decorators?: readonly RouteDecorator[];
}

const TAG_LIST = "must be a list of one or more of 'live', 'ready' and 'startup'";

export const probeSchema = options({
  tags: v.optional(
    v.pipe(v.array(oneOf('live', 'ready', 'startup'), TAG_LIST), v.minLength(1, TAG_LIST)),
    ['ready'],
  ),
  critical: v.optional(flag, false),
  timeout: v.optional(duration, '800ms'),
  cacheFor: v.optional(durationOrZero, '1s'),
});
export type ProbeSettings = v.InferOutput<typeof probeSchema>;

const path = parsed("a plain path, such as 'health' or '/internal/health'", (input) =>
  typeof input === 'string' && /^[\w./~-]*$/.test(input.trim()) ? input.trim() : undefined,
);
const decorators = parsed('a list of decorators, such as [Public()]', (input) =>
  Array.isArray(input) && input.every((item) => typeof item === 'function')
    ? (input as RouteDecorator[])
    : undefined,
);

export const healthSchema = options({
  path: v.optional(path, 'health'),
  drain: v.optional(durationOrZero),
  grace: v.optional(durationOrZero, DEFAULT_GRACE_MS),
  decorators: v.optional(decorators, []),
});
export type HealthSettings = v.InferOutput<typeof healthSchema>;
