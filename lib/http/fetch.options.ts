import * as v from 'valibot';
import { ResilienceConfigError } from '../core/errors.js';
import { flag, name, options, parse, parsed } from '../core/options.js';
import { merge } from '../pipeline/merge.js';
import { checkPreset, type Layer } from '../pipeline/module-options.js';
import { STAGE_KEYS, type StageKey, type StageOptions, type Stages } from '../pipeline/stages.js';

/**
 * Changes the standard stack field by field: a total timeout of 30 s, a retry, a breaker for each
 * origin and an attempt timeout of 10 s. `false` turns a stage off.
 */
export interface FetchOptions extends Stages {
  /** Names the client and its state in events, logs, health and metrics. Default: `'fetch'`. */
  name?: string;
  /** What relative URLs are appended to. Other origins get no custom headers. Default: none. */
  baseUrl?: string | URL;
}

export interface FetchSettings {
  readonly name: string;
  readonly baseUrl: URL | undefined;
  readonly stages: Partial<Record<StageKey, StageOptions>>;
}

const STANDARD_TIMEOUTS = { total: '30s', attempt: '10s' };

const baseUrl = parsed(
  "an http or https URL with no credentials, query or fragment, such as 'https://example.com/v1'",
  (input) => {
    const text = String(input);
    const url = URL.canParse(text) ? new URL(text) : undefined;
    const isBare = url && !url.username && !url.password && !/[?#]/.test(url.href);
    return isBare && /^https?:$/.test(url.protocol) ? url : undefined;
  },
);

const fetchSchema = options({
  name: v.optional(name, 'fetch'),
  baseUrl: v.optional(baseUrl),
  ...Object.fromEntries(STAGE_KEYS.map((key) => [key, v.optional(v.unknown())])),
});

function byOrigin(url: URL): string {
  return url.origin;
}

/** What is given beats the application's `defaults`, which beat the standard stack. */
export function checkFetchOptions(
  input: FetchOptions,
  defaults: Layer,
  where: string,
): FetchSettings {
  const { name, baseUrl, ...given } = parse(fetchSchema, input, where);
  const stages: FetchSettings['stages'] = checkPreset(given, where);
  if (input.retry !== false) stages.retry ??= {};
  if (input.timeout !== false) {
    stages.timeout = merge(STANDARD_TIMEOUTS, defaults.timeout, stages.timeout);
  }
  if (input.circuitBreaker !== false) {
    const { critical = false } = merge(defaults.circuitBreaker, stages.circuitBreaker);
    const isCritical = parse(flag, critical, where);
    if (isCritical && !baseUrl) {
      const problem =
        'option "circuitBreaker.critical" needs a "baseUrl": ' +
        'any origin that it called could take the instance out.';
      throw new ResilienceConfigError(where, problem);
    }
    stages.circuitBreaker = merge(
      isCritical ? {} : { partitionBy: byOrigin },
      stages.circuitBreaker,
    );
  }
  return { name, baseUrl, stages };
}
