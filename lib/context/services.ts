import { causeChain } from '../classify/cause-chain.js';
import { type ErrorClass, isCallersAbort, isUncertain, readError } from '../classify/classify.js';
import { marks } from '../classify/errors.js';
import type { ErrorKind, PolicyEvent, Services } from '../core/contract.js';
import { Listeners } from '../support/collections/listeners.js';
import { publish } from '../support/logging/diagnostics.js';
import { eventLines } from '../support/logging/event-lines.js';
import { ThrottledLog } from '../support/logging/log.js';
import type { CallOutcome } from '../support/stats/method-stats.js';
import { guarded, isObject } from '../util/objects.js';
import type { CancelOnOptions } from './client.js';
import type { TenantResolver } from './tenant.js';

export interface ClassifierOptions {
  /** Classes of errors that are answers, not outages, such as `CardDeclinedError`. Default: none. */
  permanentErrors?: readonly ErrorClass[];
  /** Overrides any kind but `cancelled`, unless it returns `undefined`. Default: none. */
  classify?: (error: unknown) => ErrorKind | undefined;
}

export interface FinishedCall {
  readonly method: string;
  readonly outcome: CallOutcome;
  readonly durationMs: number;
}

export interface FinishedAttempt {
  readonly method: string;
  readonly durationMs: number;
  readonly at: number;
  readonly failure: { readonly error: unknown; readonly kind: ErrorKind } | undefined;
}

export interface ProviderInfo {
  /** The name of its injection token. */
  readonly token: string;
  readonly isRequestScoped: boolean;
}

const KINDS: unknown[] = ['transient', 'permanent', 'bug', 'shed', 'cancelled'];
const BUILT_IN_CLASSES = ['', 'Error', 'Object', 'AggregateError', 'SyntaxError', 'DOMException'];

/** What the policies of one application share: its classifier, events, log and shutdown. */
export class ApplicationServices implements Services {
  readonly events = this.listeners<PolicyEvent>();
  readonly finishedCalls = this.listeners<FinishedCall>();
  readonly finishedAttempts = this.listeners<FinishedAttempt>();
  /** Waits for a slot or a turn. */
  readonly finishedWaits = this.listeners<{ method: string; durationMs: number }>();
  /** The application's own, where these are a preset's. */
  readonly root: ApplicationServices = this;
  readonly stop = this.listeners<undefined>();
  readonly close = this.listeners<undefined>();
  stopped = false;
  readonly impairments = new Set<string>();
  /** How many requests were refused for overload. */
  refusedRequests = 0;
  classifier: ClassifierOptions = {};
  cancelOn: CancelOnOptions = {};
  tenant: TenantResolver | undefined;
  aroundStore: Services['aroundStore'];
  /** Set in an application: which provider an instance belongs to. */
  providerOf: ((instance: object) => ProviderInfo | undefined) | undefined;
  private pending = 0;
  private readonly becameIdle = this.listeners<undefined>();

  constructor(readonly log = new ThrottledLog()) {}

  /** The same services, with a preset's `classify` before the application's. */
  classifying(own: NonNullable<ClassifierOptions['classify']>): this {
    const classify: typeof own = (error) => own(error) ?? this.classifier.classify?.(error);
    return Object.create(this, { classifier: { value: { ...this.classifier, classify } } }) as this;
  }

  emit(event: PolicyEvent): void {
    const line = eventLines.get(event.type);
    if (line) this.log.about(event as never, line);
    publish(event, (error) => {
      this.log.fault('A listener threw', error);
    });
    this.events.notify(event);
  }

  recognise(error: unknown): ErrorKind | undefined {
    const { permanentErrors, classify } = this.classifier;
    const kind = readError(error, permanentErrors)?.kind;
    if (kind === 'cancelled') return kind;
    const override = classify && this.ask('classify', () => classify(error));
    return KINDS.includes(override) ? override : kind;
  }

  classify(error: unknown, args: readonly unknown[] = []): ErrorKind {
    if (isCallersAbort(error, args)) return 'cancelled';
    const kind = this.recognise(error);
    if (!kind) this.warnOfUnknownClass(error);
    return kind ?? 'transient';
  }

  /** What the user's `classify` calls permanent is an answer. */
  isUncertain(error: unknown): boolean {
    const { permanentErrors, classify } = this.classifier;
    if (!isUncertain(error, permanentErrors)) return false;
    const isMarked = causeChain(error).some((link) => marks.uncertain.has(link));
    return isMarked || !classify || this.ask('classify', () => classify(error)) !== 'permanent';
  }

  ask<T>(option: string, predicate: () => T): T | undefined {
    try {
      const answer = predicate();
      if (!isObject(answer) || typeof answer.then !== 'function') return answer;
      Promise.resolve(answer).catch(() => undefined);
      throw new TypeError('it returned a promise, and must answer synchronously');
    } catch (error) {
      this.log.fault(`${option} failed, so the default was used`, error);
      return undefined;
    }
  }

  workBegan(): void {
    this.root.pending++;
  }

  workEnded(): void {
    if (--this.root.pending === 0) this.becameIdle.notify(undefined);
  }

  /** Resolves once no call is running and no result is waiting to be recorded. */
  async idle(): Promise<void> {
    if (this.pending === 0) return;
    await new Promise<void>((resolve) => {
      const stopListening = this.becameIdle.add(() => {
        stopListening();
        resolve();
      });
    });
  }

  /** Ends every backoff and queue wait, now and from now on. */
  endWaits(): void {
    this.stopped = true;
    this.stop.notify(undefined);
  }

  private listeners<T>(): Listeners<T> {
    return new Listeners<T>((error) => {
      this.log.fault('A listener threw', error);
    });
  }

  private warnOfUnknownClass(error: unknown): void {
    const name = guarded(() => isObject(error) && error.constructor.name);
    if (typeof name !== 'string' || BUILT_IN_CLASSES.includes(name)) return;
    this.log.warnOnce(
      `${name} is not a known kind of error, so it is retried, counted by breakers and replaced ` +
        `by fallbacks. If it is an answer rather than an outage, list it in ` +
        `forRoot({ permanentErrors }) or throw permanent(error); otherwise name it in \`classify\`.`,
    );
  }
}

/** Serves policies that are used without an application. */
export const standaloneServices = new ApplicationServices();
