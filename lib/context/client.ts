import { causeChain } from '../classify/cause-chain.js';
import { cancelled, SharedWorkCancelledError, withoutStack } from '../classify/errors.js';
import { now } from '../core/clock.js';
import type { Cancellation } from '../core/contract.js';
import { Scope } from '../core/scope.js';
import { processWide } from '../util/process-wide.js';
import type { MethodInvocation } from './method-invocation.js';
import type { ApplicationServices } from './services.js';

/** Which acts of a client cancel every decorated call and fetch of its request. */
export interface CancelOnOptions {
  /** Whether its hanging up does. Default: false. */
  disconnect?: boolean;
  /** Whether the deadline that it sent does. Default: false. */
  deadline?: boolean;
}

type Cause = keyof CancelOnOptions;

interface Bound {
  readonly scope: Scope;
  readonly cancelOn: CancelOnOptions;
}

/** Nothing says when an undecorated handler has stopped, if it never ends its response. */
const LAPSES_AFTER_MS = 10_000;

const clientsByReason = processWide('clients', () => new WeakMap<object, Client>());

const lostRaces = processWide('lost-races', () => new WeakSet<object>());

/** The caller of a request that may be cut short. It ends the handler's call, and more if asked. */
export class Client {
  private services: ApplicationServices | undefined;
  private bound: Bound[] = [];
  /** For each scope, the one that its calls share, other than the handler's. */
  private shared: Map<Scope, Scope> | undefined;
  private causes: Map<Cause, Cancellation> | undefined;
  private lapsesAt = Infinity;

  constructor(
    public deadline: number,
    /** Makes the reason for a cancellation. */
    private readonly reasonFor: (cause: Cause) => object,
  ) {}

  /** The scope for an outermost call of the request. */
  bind(parent: Scope, invocation: MethodInvocation): Scope {
    const { site, answers } = invocation;
    const cancelOn = (answers && site.cancelOn) || site.services.cancelOn;
    if (this.lapsesAt === -Infinity) return parent;
    const follows = answers || cancelOn.disconnect === true || cancelOn.deadline === true;
    if (!follows || (!answers && invocation.now > this.lapsesAt)) return parent;

    const known = answers ? undefined : this.shared?.get(parent);
    if (known) return known;
    const deadline = cancelOn.deadline ? this.deadline : Infinity;
    const scope = new Scope(parent, deadline, answers ? invocation : undefined);
    this.services = site.services;
    this.bound.push({ scope, cancelOn });
    if (!answers) (this.shared ??= new Map()).set(parent, scope);
    for (const [cause, cancellation] of this.causes ?? [])
      cut({ scope, cancelOn }, cause, cancellation);
    return scope;
  }

  cancel(cause: Cause): void {
    if (this.causes?.has(cause)) return;
    const cancellation = { reason: this.reason(cause) };
    (this.causes ??= new Map()).set(cause, cancellation);
    this.lapsesAt = now() + LAPSES_AFTER_MS;
    for (const bound of this.bound) cut(bound, cause, cancellation);
  }

  /** An error that is known as this client's, wherever shared work carries it. */
  reason(cause: Cause): object {
    const reason = this.reasonFor(cause);
    clientsByReason.set(reason, this);
    return reason;
  }

  liftDeadline(): void {
    this.deadline = Infinity;
    for (const { scope } of this.bound) scope.ownDeadline = Infinity;
  }

  /** The request has its answer. */
  end(): void {
    this.lapsesAt = -Infinity;
    for (const { scope } of this.bound) scope.end();
    this.bound = [];
    this.shared = undefined;
  }

  /** What another request gets for work that it shared with this client's. */
  errorForOthers(): SharedWorkCancelledError {
    this.services?.log.warnOnce(
      'A request failed because it shared work, as through a cache or a DataLoader, that another ' +
        "request's client cancelled. Put @Detached() on the shared method, and give it no signal.",
    );
    return new SharedWorkCancelledError();
  }
}

function cut({ scope, cancelOn }: Bound, cause: Cause, cancellation: Cancellation): void {
  scope.cancel({ ...cancellation, shallow: !cancelOn[cause] });
}

/** The error, or a retriable one in its place if it is another client's cancellation. */
export function asSeenBy(client: Client | undefined, error: unknown): unknown {
  for (const link of causeChain(error)) {
    if (lostRaces.has(link)) return new SharedWorkCancelledError();
    const culprit = clientsByReason.get(link);
    if (culprit && culprit !== client) return culprit.errorForOthers();
  }
  return error;
}

/** A loser's own result is ignored, so whoever answers with this has only shared its work. */
export function lostRaceReason(): object {
  const reason = cancelled(
    Object.assign(
      withoutStack(() => new SharedWorkCancelledError()),
      { name: 'AbortError', message: 'Another attempt answered first' },
    ),
  );
  lostRaces.add(reason);
  return reason;
}
