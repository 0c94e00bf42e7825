import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import type { Options } from '../contract/definition.js';
import type { Configuration } from '../pipeline/module-options.js';
import type { Declared } from '../pipeline/resolve-stages.js';
import { anyStages, checkPreset, type Stages } from '../pipeline/stages.js';
import { merge } from '../support/merge.js';
import { guarded, isObject } from '../util/objects.js';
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
  /** A preset of the application, whose settings and state it shares. Default: none. */
  preset?: string;
  /** Sent with each request that does not set them itself; with a `baseUrl`, only there. Default: none. */
  headers?: RequestInit['headers'];
}

export interface FetchSettings {
  readonly name: string;
  readonly baseUrl: URL | undefined;
  readonly headers: Headers | undefined;
  readonly declared: Declared;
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

// Worded so that the value, which may be a secret, is not printed.
const headers = v.pipe(
  v.custom<RequestInit['headers']>(
    (input) =>
      isObject(input) &&
      !Object.values(input).includes(undefined) &&
      guarded(() => new Headers(input as never)) !== undefined,
    'takes valid names, each with text as its value',
  ),
  v.transform((input) => new Headers(input)),
  v.check(
    (all) => !all.has('idempotency-key'),
    'cannot have an Idempotency-Key, which is for one request',
  ),
);

const ownEntries = {
  name: v.optional(name, 'fetch'),
  baseUrl: v.optional(baseUrl),
  preset: v.optional(name),
  headers: v.optional(headers),
};

function byOrigin(url: URL): string {
  return url.origin;
}

/** What is given beats the preset, then the application's `defaults`, which beat the standard stack. */
export function checkFetchOptions(
  input: FetchOptions,
  { definitions, presets, defaults: { stages: defaults } }: Configuration,
  where: string,
): FetchSettings {
  const { name, baseUrl, preset, headers, ...given } = parse(
    options({ ...anyStages(definitions), ...ownEntries }),
    input,
    where,
  );
  const { stages: own, off: ownOff = [] } = checkPreset(definitions, given, where);
  const off = [...ownOff, ...(presets.get(preset ?? '')?.off ?? []).filter((key) => !own[key])];
  const stages = { ...own };
  const shared = presets.get(preset ?? '')?.stages ?? {};
  for (const key of ['retry', 'timeout']) if (!shared[key]) stages[key] ??= {};
  if (!off.includes('circuitBreaker') && !shared.circuitBreaker) {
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
  const declared = {
    stages: Object.fromEntries(lists),
    off,
    base: { timeout: STANDARD_TIMEOUTS },
    ...(preset && { preset: { preset } }),
  };
  // The preset's own calls have its name.
  return { name: name === preset ? `${name} client` : name, baseUrl, headers, declared };
}
