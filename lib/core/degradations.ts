import type { Call } from './call.js';
import { scopes } from './context.js';
import { processWide } from './process-wide.js';
import type { Scope } from './scope.js';

export const MAX_LABELS = 20;

/** This scope and those that wait for it, across `@Detached()` too. */
function* waitingFor(start: Scope | undefined): Generator<Scope> {
  for (let scope = start; scope; scope = scope.detachedFrom?.deref() ?? scope.parent) yield scope;
}

const recent = processWide('degraded', () => ({ inThisTick: false }));

function noteTick(): void {
  if (recent.inThisTick) return;
  recent.inThisTick = true;
  // Node runs this when no promise callback is left, so after all who waited for the fallback.
  queueMicrotask(() => {
    process.nextTick(() => (recent.inThisTick = false));
  });
}

/** Whether the code that asks may have been woken by a fallback, as when requests share a load. */
export function followsFallback(): boolean {
  return recent.inThisTick;
}

/** Tells this call, those around it and their request that a fallback went into their answers. */
export function noteDegraded(call: Call, label: string): void {
  noteTick();
  const around = [...waitingFor(call.scope)];
  for (const invocation of [call, ...around.map((it) => it.call)].map((it) => it?.invocation)) {
    if (!invocation) continue;
    const labels = (invocation.degradations ??= new Set());
    if (labels.size < MAX_LABELS) labels.add(label);
  }
  (call.invocation.inbound ?? around.find((it) => it.inbound)?.inbound)?.noteDegraded(label);
}

/**
 * The labels of the fallbacks that have answered so far in this request or, outside one, in the
 * outermost decorated call. Check that it is empty before you keep a result.
 */
export function degradations(): string[] {
  let labels: Iterable<string> = [];
  for (const { call, inbound } of waitingFor(scopes.getStore())) {
    const request = inbound ?? call?.invocation.inbound;
    if (request) return request.degradations;
    if (call) labels = call.invocation.degradations ?? [];
  }
  return [...labels];
}
