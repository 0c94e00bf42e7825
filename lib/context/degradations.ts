import { nextTick } from 'node:process';
import { nodeOf } from '../core/call.js';
import type { Call, Outcome } from '../core/contract.js';
import { record } from '../core/invocation.js';
import type { Scope } from '../core/scope.js';
import { inboundOf, invocationOf, notesOf } from './context-scope.js';

export const MAX_LABELS = 20;

/** This scope and those that wait for it, across `@Detached()` too. */
export function* waitingFor(start: Scope | undefined): Generator<Scope> {
  for (let scope = start; scope; scope = notesOf(scope)?.detachedFrom?.deref() ?? scope.parent)
    yield scope;
}

let fellBackInThisTick = false;

function noteTick(): void {
  if (fellBackInThisTick) return;
  fellBackInThisTick = true;
  // Node runs this when no promise callback is left, so after all who waited for the fallback.
  void Promise.resolve().then(() => {
    nextTick(() => (fellBackInThisTick = false));
  });
}

/** Whether the code that asks may have been woken by a fallback, as when requests share a load. */
export function followsFallback(): boolean {
  return fellBackInThisTick;
}

/** Takes labels further than a report goes by itself: across `@Detached()`, and to the request. */
export function tellRequest(
  call: Call,
  outcome: Outcome<readonly string[]>,
  labels: readonly string[],
): void {
  noteTick();
  const around = [...waitingFor(nodeOf(call).scope)];
  for (const { call: waiter } of around) if (waiter) record(invocationOf(waiter), outcome, labels);
  const inbound = invocationOf(call).inbound ?? around.map(inboundOf).find(Boolean);
  for (const label of labels) inbound?.noteDegraded(label);
}
