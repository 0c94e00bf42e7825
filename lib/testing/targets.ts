import { inspect } from 'node:util';
import { ResilienceConfigError } from '../classify/errors.js';
import type { Pipeline } from '../pipeline/pipeline.js';

/** What a method answers to: `Class.method`, its preset, and the names of its policies. */
export function namesOf({ label, request, description }: Pipeline): string[] {
  const preset = (request.own.preset ?? request.inherited?.preset)?.preset;
  const policies = description.filter(({ kind }) => kind !== 'custom').map(({ name }) => name);
  return [label, preset ?? label, ...policies];
}

/** A fault that can strike nothing would let a test pass without testing anything. */
export function checkTarget(where: string, target: string, pipelines: readonly Pipeline[]): void {
  const known = [...new Set(pipelines.flatMap(namesOf))].sort();
  if (known.includes(target)) return;
  throw new ResilienceConfigError(
    where,
    `no decorated method, preset, policy or HTTP client is named ${inspect(target)}. ` +
      `The names are: ${known.join(', ') || 'none'}. ` +
      'The methods of a provider that a factory makes are known after init().',
  );
}
