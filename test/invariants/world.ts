// Plays the callers and the dependencies of a scenario, and writes down what they see.
import { AsyncLocalStorage } from 'node:async_hooks';
import { NotFoundException } from '@nestjs/common';
import { currentCall, detach } from 'nestjs-ballast';
import { identity, Observable, take } from 'rxjs';
import { deferred } from '../support/async.js';
import type { Clock } from './clock.js';
import { runDeadline } from './model.js';
import type { Behaviour, Method, Plan, Scenario } from './scenario.js';
import type { Subject, Work } from './subject.js';

export interface CallRecord {
  id: number;
  plan: Plan;
  method: Method;
  calledAt: number;
  /** The run that made this call, unless it was detached. */
  parent?: RunRecord;
  signal?: AbortSignal;
  runs: RunRecord[];
  fallbacks: number;
  /** Whether it waited for the run of an earlier call. */
  joined?: boolean;
  values: unknown[];
  outcome?: { is: 'success' | 'error' | 'unsubscribed'; error?: any; at: number };
  unsubscribe?: () => void;
}

/** One entry into a method. */
export interface RunRecord {
  name: string;
  call: CallRecord;
  startedAt: number;
  deadline: number;
  signal?: AbortSignal;
  live: boolean;
  values: string[];
  succeeded?: boolean;
  /** Whether its signal had aborted by the time it ended. */
  wasCut?: boolean;
  /** Set while it hangs. */
  endHang?: (fails: boolean) => void;
}

export const FALLBACK_VALUE = 'from the fallback';

// One for all scenarios: before Node 24, each storage ever used slows every promise down.
const context = new AsyncLocalStorage<CallRecord>();

export class World implements Work {
  readonly calls: CallRecord[] = [];
  readonly runs: RunRecord[] = [];
  readonly callers = [new AbortController(), new AbortController()];
  /** Every error that a method, fallback or caller made. */
  readonly errors = new Set<unknown>();
  subject!: Subject;
  /** Set at the end, so that everything can finish. */
  hangsEnd = false;
  onStart: (run: RunRecord, seenCaller: CallRecord | undefined) => void = () => undefined;

  constructor(
    readonly scenario: Scenario,
    readonly clock: Clock,
  ) {}

  /** Resolves, and never rejects, when the call is over. */
  call(plan: Plan, parent?: RunRecord): Promise<void> {
    const index = plan.method % this.scenario.methods.length;
    const method = this.scenario.methods[index];
    const signal = method.takesSignal ? this.callers[plan.signal ?? -1]?.signal : undefined;
    const call: CallRecord = {
      ...{ id: this.calls.length, plan, method, parent, signal, calledAt: this.clock.now },
      ...{ runs: [], fallbacks: 0, values: [] },
    };
    this.calls.push(call);
    const over = deferred();
    const end = (is: 'success' | 'error' | 'unsubscribed', error?: unknown) => {
      call.outcome ??= { is, error, at: this.clock.now };
      over.resolve();
    };
    const observer = {
      next: (value) => void call.values.push(value),
      complete: () => end('success'),
      error: (error) => end('error', error),
    };

    context.run(call, () => {
      const result = this.subject.entries[index](call.id, plan.key, signal);
      if (method.form !== 'observable') {
        result.then((value) => (observer.next(value), observer.complete()), observer.error);
        return;
      }
      const subscription = result.pipe(plan.takesOne ? take(1) : identity).subscribe(observer);
      call.unsubscribe = () => (subscription.unsubscribe(), end('unsubscribed'));
    });
    return over.promise;
  }

  noteJoin() {
    context.getStore()!.joined = true;
  }

  abort(index: number) {
    const reason = new Error('the caller left');
    this.errors.add(reason);
    this.callers.splice(index, 1, new AbortController())[0].abort(reason);
  }

  sleep(ms: number) {
    return this.clock.sleep(ms);
  }

  fallBack({ takesMs, fails }) {
    context.getStore()!.fallbacks++;
    const answer = () => {
      if (fails) throw this.error('failure');
      return FALLBACK_VALUE;
    };
    return takesMs === 0 ? answer() : this.sleep(takesMs).then(answer);
  }

  run(id: number) {
    const call = this.calls[id];
    if (call.method.form === 'observable') {
      return new Observable((subscriber) => this.perform(call, subscriber));
    }
    const result = deferred<unknown>();
    let value: unknown;
    let immediate: (() => unknown) | undefined;
    let returned = false;
    this.perform(call, {
      next: (given) => (value = given),
      complete: () => (returned ? result.resolve(value) : (immediate = () => value)),
      error: (error) => {
        if (returned) return result.reject(error);
        immediate = () => {
          throw error;
        };
      },
    });
    returned = true;
    return immediate ? immediate() : result.promise;
  }

  /** Acts out the script's next behaviour. Returns the function that stops it. */
  private perform(call: CallRecord, output: { next; complete; error }) {
    const { script } = call.plan;
    const behaviour = script[call.runs.length % script.length];
    const run = this.begin(call, behaviour);
    const isStream = call.method.form === 'observable';
    const stop = () => {
      if (run.live) Object.assign(run, { live: false, wasCut: run.signal?.aborted });
      run.endHang = undefined;
    };
    const emit = () => {
      run.values.push(`${run.name} value ${run.values.length}`);
      output.next(run.values.at(-1));
    };
    const end = (error?: unknown) => {
      if (!run.live) return;
      stop();
      run.succeeded = error === undefined;
      if (error !== undefined) return output.error(error);
      if (!isStream) emit();
      output.complete();
    };
    const proceed = () => {
      if (!run.live) return;
      if (isStream && run.values.length < behaviour.values) {
        this.clock.after(10, proceed);
        emit();
      } else if (behaviour.ends === 'hang' && !this.hangsEnd) {
        run.endHang = (fails) => end(fails ? this.error('failure') : undefined);
      } else {
        end(/success|hang/.test(behaviour.ends) ? undefined : this.error(behaviour.ends));
      }
    };
    const work = () =>
      behaviour.afterMs ? this.clock.after(behaviour.afterMs, proceed) : proceed();

    if (behaviour.signal === 'obeyed') {
      run.signal!.addEventListener('abort', () => end(run.signal!.reason));
    }
    const awaited = behaviour.nested.flatMap(({ plan, link }) => {
      const over = link === 'detached' ? detach(() => this.call(plan)) : this.call(plan, run);
      return link === 'awaited' ? [over] : [];
    });
    if (awaited.length > 0) void Promise.all(awaited).then(work);
    else work();
    return stop;
  }

  private begin(call: CallRecord, behaviour: Behaviour) {
    const run: RunRecord = {
      name: `call ${call.id} run ${call.runs.length}`,
      call,
      startedAt: this.clock.now,
      deadline: runDeadline(call.method, call.calledAt, this.clock.now),
      signal: behaviour.signal === 'unread' ? undefined : currentCall().signal,
      live: true,
      values: [],
    };
    call.runs.push(run);
    this.runs.push(run);
    this.onStart(run, context.getStore());
    return run;
  }

  private error(kind: Behaviour['ends']) {
    const Type = { permanent: NotFoundException, bug: TypeError }[kind] ?? Error;
    const error = new Type(kind);
    this.errors.add(error);
    return error;
  }
}
