import type { Type } from '@nestjs/common';
import { classify } from '../../../classify/classify.js';
import { isResilienceError, messageOf } from '../../../classify/errors.js';
import type { AutoAckSettings } from '../../../consumers/auto-ack.options.js';
import { consume, MAX_WAIT_MS, type Message, type Outcome } from '../../../consumers/consume.js';
import type { Consumers } from '../../../consumers/consumers.js';
import { Interruption } from '../../../consumers/interruption.js';
import { isAbortSignal } from '../../../core/caller-signal.js';
import { scopes } from '../../../core/scope.js';
import { type AnyFunction, isObject } from '../../../util/objects.js';
import { processWide } from '../../../util/process-wide.js';
import { ownMethods, prototypeChain } from '../../declaration.js';
import { MessageInbound } from '../../transports/messages/message-inbound.js';
import { publicText } from '../../transports/public-error.js';
import { autoAckOn } from '../handler-extras.js';
import { ExecutionContextHost } from '../handlers.js';

const PROCESSOR = 'bullmq:processor_metadata';
const ADAPTED = Symbol.for('nestjs-ballast.processor');
/** BullMQ calls `process(job, token, signal)`, and makes the signal only for that many parameters. */
const SIGNAL_ARGUMENT = 2;
/** A handler throws these when it has moved its job by itself. */
const MOVED = /^(Delayed|Waiting|WaitingChildren|RateLimit)Error$/;

interface Job {
  readonly queueName: string;
  readonly token?: string;
  readonly attemptsMade: number;
  readonly id: string;
  data: unknown;
  readonly opts: { readonly attempts?: number };
  readonly constructor: { fromId(queue: object, id: string): Promise<Job | undefined> };
  /** For a job that is being processed, its worker. */
  readonly queue: object;
  /** Early versions of BullMQ 5 have none. */
  moveToWait?(token?: string): Promise<unknown>;
  moveToDelayed(timestamp: number, token?: string): Promise<unknown>;
}

interface Worker {
  pause(doNotWaitActive: boolean): Promise<void>;
  on(event: 'closing', listener: () => void): unknown;
}

/** A processor's class may serve several applications, and its worker serves one. */
const byWorker = processWide(
  'workers',
  () => new WeakMap<object, { consumers: Consumers; closing: Interruption }>(),
);

const running = processWide('jobs', () => new WeakSet<object>());

export function isProcessor(type: object): boolean {
  return Reflect.hasMetadata(PROCESSOR, type);
}

/** The same error to `instanceof`. By its name, BullMQ knows what to do with the job. */
function renamed(error: unknown, name: string): unknown {
  const original = isObject(error) ? error : new Error(messageOf(error));
  // Our code goes into what becomes the job's `failedReason`.
  const message = isResilienceError(error) ? publicText(error) : original.message;
  return Object.create(original, {
    name: { value: name },
    message: { value: message },
    stack: { value: original.stack },
  });
}

function forQueue(error: unknown): unknown {
  if (!isResilienceError(error) || error.name === 'UnrecoverableError') return error;
  return renamed(error, classify(error) === 'permanent' ? 'UnrecoverableError' : error.name);
}

function messageFor(
  job: Job,
  source: string,
  given: AutoAckSettings | undefined,
  interruptions: Interruption[],
): Omit<Message, 'isSettled'> {
  const moved = (): Outcome => ({
    failed: true,
    error: renamed(new Error('The job was put back'), 'DelayedError'),
  });
  const { attempts = 0 } = job.opts;
  const autoAck = given && attempts > 0 ? { ...given, attempts } : given;
  return {
    source,
    autoAck,
    earlierAttempts: job.attemptsMade,
    redelivery: 'possible',
    interruptions,
    maxWaitMs: MAX_WAIT_MS,
    ack: () => undefined,
    deadLetter: (error) => ({ failed: true, error: renamed(error, 'UnrecoverableError') }),
    giveBack: () =>
      (job.moveToWait?.(job.token) ?? job.moveToDelayed(Date.now(), job.token)).then(moved),
    // BullMQ reads these when the job fails, so it delays the job and counts the failure itself.
    postpone: (delay, outcome) => {
      const backoff = { type: 'fixed', delay: Math.ceil(delay) };
      if (attempts === 0) Object.assign(job.opts, { attempts: autoAck?.attempts, backoff });
      return Promise.resolve(outcome);
    },
  };
}

function adapt(process: AnyFunction, signalIndex: number | undefined): AnyFunction {
  const autoAck = autoAckOn(process);

  async function run(host: object, job: Job, args: unknown[]): Promise<unknown> {
    const context = new ExecutionContextHost(args, host.constructor as Type, process);
    context.setType('bullmq');
    const state = { isSettled: false };
    let tries = 0;
    const handle = async (): Promise<Outcome> => {
      const inbound = new MessageInbound(context);
      try {
        // An earlier try may have changed the data, and need not have saved it.
        if (tries++ > 0) job.data = ((await job.constructor.fromId(job.queue, job.id)) ?? job).data;
        return {
          failed: false,
          value: await scopes.run(inbound.scope, () => process.apply(host, args)),
        };
      } catch (error) {
        const isCancelled = args.some((it) => isAbortSignal(it) && it.aborted);
        state.isSettled = isCancelled || (isObject(error) && MOVED.test(String(error.name)));
        return { failed: true, error };
      } finally {
        inbound.close();
      }
    };
    const known = byWorker.get(job.queue);
    const interruptions = known ? [known.consumers.stopping, known.closing] : [];
    const message = Object.assign(
      state,
      messageFor(job, `${host.constructor.name}.process`, autoAck, interruptions),
    );
    const last = await (known ? consume(known.consumers, message, handle) : handle());
    if (last.failed) throw forQueue(last.error);
    return last.value;
  }

  function adapted(this: object, ...args: unknown[]): unknown {
    const [job] = args;
    if (!isObject(job) || typeof job.moveToFailed !== 'function') return process.apply(this, args);
    // A subclass that calls `super.process(job)` has been through this already.
    if (running.has(job)) return process.apply(this, args);
    if (signalIndex !== undefined && !isAbortSignal(args[signalIndex])) {
      args[signalIndex] = args[SIGNAL_ARGUMENT];
    }
    running.add(job);
    return run(this, job as unknown as Job, args).finally(() => running.delete(job));
  }
  // Metadata is inherited along this chain.
  Object.setPrototypeOf(adapted, process);
  return Object.defineProperties(adapted, {
    [ADAPTED]: { value: true },
    name: { value: process.name },
    length: { value: signalIndex === undefined ? process.length : SIGNAL_ARGUMENT + 1 },
  });
}

/** BullMQ's processors get no interceptor or filter, so their method is wrapped. */
export function installProcessors(types: readonly Type[]): void {
  for (const type of types.filter(isProcessor)) {
    const chain = [...prototypeChain(type.prototype as object)];
    const holder = chain.find((it) => Object.hasOwn(it, 'process'));
    const process: unknown = holder && Reflect.get(holder, 'process');
    if (!holder || typeof process !== 'function' || ADAPTED in process) continue;
    const signalIndex = ownMethods(holder)?.get('process')?.signalIndex;
    Reflect.set(holder, 'process', adapt(process as AnyFunction, signalIndex));
  }
}

/** Follows a processor's worker, which Nest may make before this, after it, or on the user's word. */
export function adoptProcessor(host: { _worker?: Worker }, consumers: Consumers): void {
  let current: Worker | undefined;
  const adopt = (worker: Worker | undefined): void => {
    current = worker;
    if (!worker) return;
    const closing = new Interruption();
    worker.on('closing', () => {
      closing.fire();
    });
    byWorker.set(worker, { consumers, closing });
    consumers.add(() => worker.pause(true));
  };
  consumers.listen();
  adopt(host._worker);
  Object.defineProperty(host, '_worker', { get: () => current, set: adopt, configurable: true });
}
