import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import type { Options } from '../contract/definition.js';
import type { Configuration } from '../pipeline/module-options.js';
import type { Declared } from '../pipeline/resolve-stages.js';
import { anyStages, checkPreset, type Stages } from '../pipeline/stages.js';
import { merge } from '../support/merge.js';
import { flag, name, options, parse, parsed } from '../support/options.js';

/**
 * Changes the standard stack field by field: a total timeout of 30 s, a retry, a breaker for each
 * origin and an attempt timeout of 10 s. `false` turns a stage off.
 */
export interface FetchOptions extends Omit<Stages, 'coalesce'> {
  /** Names the client and its state in events, logs, health and metrics. Default: `'fetch'`. */
  name?: string;
  /** What relative URLs are appended to. Other origins get no custom headers. Default: none. */
  baseUrl?: string | URL;
}

export interface FetchSettings {
  readonly name: string;
  readonly baseUrl: URL | undefined;
  readonly stages: Declared['stages'];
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

const ownEntries = { name: v.optional(name, 'fetch'), baseUrl: v.optional(baseUrl) };

function byOrigin(url: URL): string {
  return url.origin;
}

/** What is given beats the application's `defaults`, which beat the standard stack. */
export function checkFetchOptions(
  input: FetchOptions,
  { definitions, defaults: { stages: defaults } }: Configuration,
  where: string,
): FetchSettings {
  const { name, baseUrl, ...given } = parse(
    options({ ...anyStages(definitions), ...ownEntries }),
    input,
    where,
  );
  const stages = { ...checkPreset(definitions, given, where).stages };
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
  const lists = Object.entries(stages).map(([key, stage = {}]): [string, Options[]] => [
    key,
    [stage],
  ]);
  return { name, baseUrl, stages: Object.fromEntries(lists) };
}
