import type { INestApplicationContext } from '@nestjs/common';
import { ResilienceConfigError } from '../classify/errors.js';
import { BACKOFF } from '../context/shared-keys.js';
import type { Call, Work } from '../core/contract.js';
import { RUNTIME } from '../nest/application/tokens.js';
import type { ResilienceEvent } from '../pipeline/definitions.js';
import { checkName } from '../pipeline/names.js';
import type { Runtime } from '../pipeline/runtime.js';
import { idempotent } from '../policies/idempotency/definition.js';
import { duration, type Duration, parse } from '../support/options.js';
import { guarded } from '../util/objects.js';
import { processWide } from '../util/process-wide.js';
import { type Fault, InjectedFault } from './fault.js';
import {
  type FailOptions,
  failSchema,
  type FaultOptions,
  faultSchema,
  type HangOptions,
  hangSchema,
} from './fault.options.js';

const MAX_EVENTS = 100_000;
/** No name can be empty. */
const STORE = '';

/** Recognised as a real client's error is: only a lost connection leaves the outcome unknown. */
function connectionError(target: string, afterWork: boolean): Error {
  const code = afterWork ? 'ECONNRESET' : 'ECONNREFUSED';
  return Object.assign(new Error(`Injected failure of ${target}`), { code });
}

/**
 * Breaks one application on purpose. A `target` is `'Class.method'`, or the name of a preset, a
 * policy or an HTTP client. Faults strike each attempt inside all of its policies.
 */
export class ResilienceTestKit {
  private faults: InjectedFault[] = [];
  private skipsBackoff = false;
  private collected: ResilienceEvent[] = [];

  /** @internal */
  constructor(private readonly runtime: Runtime) {
    const wrap =
      (work: Work) =>
      (call: Call): unknown =>
        this.withFaults(call, work);
    const backoff = (ms: number): number => (this.skipsBackoff ? 0 : ms);
    runtime.outermost = {
      cooperative: true,
      intercept: (call, next) => next(call.derive({ wrap }).with(BACKOFF, backoff)),
    };
    runtime.add([]);
    runtime.services.events.add((event) => {
      if (this.collected.length <= MAX_EVENTS) this.collected.push(event as ResilienceEvent);
    });
  }

  /** Makes the target's attempts throw. */
  fail(target: string, options: FailOptions = {}): Fault {
    const { error, afterWork, ...settings } = parse(failSchema, options, 'kit.fail');
    const createError = (): unknown => error ?? connectionError(target, afterWork);
    return this.add('kit.fail', new InjectedFault(target, settings, { createError, afterWork }));
  }

  /** Makes the commands of the application's idempotency stores fail, as in an outage. */
  failStore(options: FailOptions = {}): Fault {
    const { error, afterWork, ...settings } = parse(failSchema, options, 'kit.failStore');
    const createError = (): unknown => error ?? connectionError('the store', afterWork);
    const fault = new InjectedFault(STORE, settings, { createError, afterWork });
    if (this.runtime.states.of(idempotent).length === 0) {
      throw new ResilienceConfigError(
        'kit.failStore',
        'no method of this application has @Idempotent.',
      );
    }
    this.faults.push(fault);
    this.runtime.services.aroundStore ??= (send) =>
      this.faults
        .filter(({ target }) => target === STORE)
        .reduceRight((inner, it) => () => it.failing(inner), send)();
    return fault;
  }

  /** Makes the target's attempts wait before they run. */
  delay(target: string, latency: Duration, options: FaultOptions = {}): Fault {
    const holdMs = parse(duration, latency, 'The latency of kit.delay');
    const settings = parse(faultSchema, options, 'kit.delay');
    return this.add('kit.delay', new InjectedFault(target, settings, { holdMs }));
  }

  /** Holds the target's attempts until they time out, are cancelled or the fault is healed. */
  hang(target: string, options: HangOptions = {}): Fault {
    const { afterWork, ...settings } = parse(hangSchema, options, 'kit.hang');
    const effect = { holdMs: Infinity, afterWork };
    return this.add('kit.hang', new InjectedFault(target, settings, effect));
  }

  /** Retries follow at once, until `skipBackoff(false)`. Events still show the real delays. */
  skipBackoff(skip = true): this {
    this.skipsBackoff = skip;
    return this;
  }

  /** What the policies have done since the kit was made or reset, oldest first. */
  events(): ResilienceEvent[];
  events<T extends ResilienceEvent['type']>(type: T): Extract<ResilienceEvent, { type: T }>[];
  events(type?: string): ResilienceEvent[] {
    if (this.collected.length > MAX_EVENTS) {
      const problem = `it keeps ${MAX_EVENTS} events, and there were more. Call reset() sooner.`;
      throw new ResilienceConfigError('kit.events', problem);
    }
    return this.collected.filter((event) => type === undefined || event.type === type);
  }

  /**
   * Heals every fault, forgets the events, and puts the policies back as they were at boot.
   * It leaves `skipBackoff`, and what a store that you passed to the module holds.
   */
  reset(): void {
    for (const fault of this.faults.splice(0)) fault.heal();
    this.runtime.reset();
    this.collected = [];
  }

  private add(where: string, fault: InjectedFault): Fault {
    // A fault that can strike nothing would let a test pass without testing anything.
    const advice = 'The methods of a provider that a factory makes are known after init().';
    checkName(where, fault.target, this.runtime.names, advice);
    this.faults.push(fault);
    return fault;
  }

  private withFaults(call: Call, work: Work): unknown {
    const names = this.runtime.pipelines
      .filter((it) => it.label === call.label)
      .flatMap((it) => it.names);
    return this.faults
      .filter(({ target }) => names.includes(target))
      .reduceRight(
        (inner, fault) => fault.around(inner),
        work,
      )(call);
  }
}

const kits = processWide('test-kits', () => new WeakMap<Runtime, ResilienceTestKit>());

/** The kit of a testing module or an application. Each has one, however often it is asked for. */
export function resilienceTestKit(app: Pick<INestApplicationContext, 'get'>): ResilienceTestKit {
  const runtime = guarded(() => app.get<symbol, Runtime>(RUNTIME, { strict: false }));
  if (!runtime) {
    throw new ResilienceConfigError(
      'resilienceTestKit',
      'pass it an application, or the awaited result of compile(), that imports ' +
        'ResilienceModule.forRoot().',
    );
  }
  const kit = kits.get(runtime) ?? new ResilienceTestKit(runtime);
  kits.set(runtime, kit);
  return kit;
}
