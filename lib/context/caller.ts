import { type CallNode, nodeOf } from '../core/call.js';
import type { Call } from '../core/contract.js';
import { isObject } from '../util/objects.js';
import { invocationOf } from './context-scope.js';
import { Doubt } from './doubt.js';
import type { Inbound, ResponseWriter } from './inbound.js';
import { Operation } from './operation.js';
import { watchForResentWrites } from './resent-writes.js';
import type { ProviderInfo } from './services.js';
import { UNSAFE_WRITES } from './shared-keys.js';
import { requestIn, tenantIn } from './tenant.js';

/** The HTTP request or GraphQL field that this very call answers. */
export function routeOf(call: Call): Inbound | undefined {
  return invocationOf(call).route;
}

/** The response, if this call's handler may have begun it. An event stream is open before its first item. */
export function writerOf(call: Call): ResponseWriter | undefined {
  const { site, route } = invocationOf(call);
  return site.isEventStream ? undefined : route?.writer;
}

/** The request or message that a call works for, even if it was detached from it. */
export function requestOf(call: Call): Inbound | undefined {
  return requestIn(invocationOf(call));
}

/** Throws if there may be a tenant, and it cannot be told. */
export function tenantOf(call: Call): string | undefined {
  return tenantIn(invocationOf(call));
}

/** Whether the call's application has a `tenant` resolver. */
export function hasTenants(call: Call): boolean {
  return invocationOf(call).application?.tenant !== undefined;
}

/** The provider whose instance the method was called on. */
export function providerOf(call: Call): ProviderInfo | undefined {
  const { site, target } = invocationOf(call);
  return isObject(target) ? site.services.providerOf?.(target) : undefined;
}

/** For this attempt and each that encloses it, the call that it is an attempt of. */
export function attemptsAround(call: Call): Map<object, Call> {
  const attempts = new Map<object, Call>();
  for (let at: CallNode | undefined = nodeOf(call); at; at = at.enclosing) {
    attempts.set(at.invocation, at);
  }
  return attempts;
}

/** A call whose effects are watched, and that may be run again later, in any process. */
export class WatchedCall {
  constructor(
    private readonly call: Call,
    private readonly operation: Operation,
  ) {}

  /** Whether anything below it may have had an effect unseen. */
  get inDoubt(): boolean {
    return this.operation.doubt?.exists === true || Boolean(this.call.reported(UNSAFE_WRITES));
  }

  /** Whether it was refused a downstream key, which a rerun could give to the wrong effect. */
  get wasRefusedKey(): boolean {
    return this.operation.keys?.wasRefused === true;
  }

  /** Makes `currentCall().recovered` true. */
  markRecovered(): void {
    this.operation.recovered = true;
  }

  keyFor(step: string): string {
    return this.operation.keyFor(step);
  }

  notingKeys<T>(names: Set<string>, work: () => T): T {
    return this.operation.notingKeys(names, work);
  }

  reserveKeys(names: readonly string[]): void {
    this.operation.reserveKeys(names);
  }
}

/** With an `id`, the call's downstream keys are derived from that. */
export function watchEffects(
  call: Call,
  id: string | undefined,
  isUncertain: (error: unknown) => boolean,
): WatchedCall {
  watchForResentWrites();
  const invocation = invocationOf(call);
  const own = (invocation.operation ??= new Operation(call.now));
  const operation = id === undefined ? own : new Operation(call.now, id);
  operation.doubt = new Doubt(isUncertain);
  operation.watchers = own.watchers;
  invocation.operation = operation;
  return new WatchedCall(call, operation);
}
