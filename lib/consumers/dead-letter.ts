import { ownErrorIn } from '../classify/classify.js';
import { guarded, isObject } from '../util/objects.js';
import type { AutoAckSettings } from './auto-ack.options.js';

export const DEAD_LETTER_SUFFIX = '.dead-letter';

export function deadLetterName(source: string, autoAck: AutoAckSettings | undefined): string {
  return autoAck?.deadLetter || source + DEAD_LETTER_SUFFIX;
}

/** Names an error for a header. Its message may hold personal data, and is only logged. */
export function errorCodeOf(error: unknown): string {
  const names = guarded(() => (isObject(error) ? [error.code, error.constructor.name] : [])) ?? [];
  const code = ownErrorIn(error)?.code ?? names.find((it) => typeof it === 'string') ?? 'Error';
  return code.slice(0, 200);
}
