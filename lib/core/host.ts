import type { Work } from './call.js';
import { type ErrorClass, isUncertain, readError } from '../classify/classify.js';
import type { CancelOnOptions } from './client.js';
import { publish } from './diagnostics.js';
import type { ErrorKind } from '../classify/error-tables.js';
import { marks } from './errors.js';
import { causeChain } from '../classify/cause-chain.js';
import { EventLog } from './event-log.js';
import type { ResilienceEvent } from './events.js';
import { Listeners } from './listeners.js';
import type { CallOutcome } from './stats.js';
import type { TenantResolver } from './tenant.js';
import { guarded, isObject } from './types.js';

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

export interface ProviderInfo {
  /** The name of its injection token. */
  readonly token: string;
  readonly isRequestScoped: boolean;
}

const KINDS: unknown[] = ['transient', 'permanent', 'bug', 'shed', 'cancelled'];
const BUILT_IN_CLASSES = ['', 'Error', 'Object', 'AggregateError', 'SyntaxError', 'DOMException'];

/** What the policies of one application share: its classifier, events, log and shutdown. */
export class Host {
  readonly events = this.listeners<ResilienceEvent>();
  readonly finishedCalls = this.listeners<FinishedCall>();
  /** Told when the application shuts down, so that waits end early. */
  readonly stop = this.listeners<undefined>();
  stopped = false;
  /** Short names of what the library itself is doing without, for the health check. */
  readonly impairments = new Set<string>();
  classifier: ClassifierOptions = {};
  cancelOn: CancelOnOptions = {};
  tenant: TenantResolver | undefined;
  /** Set in an application: which provider an instance belongs to. */
  providerOf: ((instance: object) => ProviderInfo | undefined) | undefined;
  /** Set by the testing kit: stands between the policies and each method. */
  interpose: ((work: Work) => Work) | undefined;
  /** Set by the testing kit. */
  skipsBackoff = false;
  private pending = 0;
  private readonly becameIdle = this.listeners<undefined>();

  constructor(readonly log = new EventLog()) {}

  emit(event: ResilienceEvent): void {
    this.log.record(event);
    publish(event, (error) => {
      this.log.fault('A listener threw', error);
    });
    this.events.notify(event);
  }

  /** The kind of an error in this application, if anything recognises it. */
  recognise(error: unknown): ErrorKind | undefined {
    const { permanentErrors, classify } = this.classifier;
    const kind = readError(error, permanentErrors)?.kind;
    if (kind === 'cancelled') return kind;
    const override = classify && this.ask('classify', () => classify(error));
    return KINDS.includes(override) ? override : kind;
  }

  /** For a policy that is about to act on the answer. */
  classify(error: unknown): ErrorKind {
    const kind = this.recognise(error);
    if (!kind) this.warnOfUnknownClass(error);
    return kind ?? 'transient';
  }

  /** Whether the work may have happened. What the user's `classify` calls permanent is an answer. */
  isUncertain(error: unknown): boolean {
    const { permanentErrors, classify } = this.classifier;
    if (!isUncertain(error, permanentErrors)) return false;
    const isMarked = causeChain(error).some((link) => marks.uncertain.has(link));
    return isMarked || !classify || this.ask('classify', () => classify(error)) !== 'permanent';
  }

  /** Calls a user's predicate. If it throws, that is logged and the default applies. */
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

  /** Counts work that a shutdown should wait for, until `workEnded`. */
  workBegan(): void {
    this.pending++;
  }

  workEnded(): void {
    if (--this.pending === 0) this.becameIdle.notify(undefined);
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
export const standaloneHost = new Host();
