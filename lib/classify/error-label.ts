import { guarded, isObject } from '../util/objects.js';
import { causeChain } from './cause-chain.js';
import { isResilienceError } from './errors.js';
import { statusOf } from './http-errors.js';

/** A code has no spaces, so no message can pass for one. */
const CODE = /^[\w.-]{1,50}$/;

function labelOfLink(link: Record<PropertyKey, unknown>): string | undefined {
  if (isResilienceError(link)) return link.code;
  const status = statusOf(link);
  if (status !== undefined && status >= 400) return `HTTP ${status}`;
  const { code } = link;
  return typeof code === 'string' && CODE.test(code) ? code : undefined;
}

/** Names an error by its code, status or class. Its message may hold personal data, and is never used. */
export function errorLabel(error: unknown): string {
  if (!isObject(error)) return typeof error;
  const labels = causeChain(error).map((link) => guarded(() => labelOfLink(link)));
  const names = guarded(() => [error.constructor.name, error.name]) ?? [];
  const name = names.find(
    (it) => typeof it === 'string' && CODE.test(it) && !/^(Error|Object|DOMException)$/.test(it),
  );
  return labels.findLast((it) => it !== undefined) ?? (name as string | undefined) ?? 'Error';
}
