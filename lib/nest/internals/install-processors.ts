import type { Type } from '@nestjs/common';
import { classify } from '../../classify/classify.js';
import { isResilienceError } from '../../classify/errors.js';
import { isAbortSignal } from '../../core/caller-signal.js';
import { scopes } from '../../core/scope.js';
import { type AnyFunction, isObject } from '../../util/objects.js';
import { ownMethods, prototypeChain } from '../declaration.js';
import { MessageInbound } from '../transports/messages/message-inbound.js';
import { publicText } from '../transports/public-error.js';
import { ExecutionContextHost } from './handlers.js';

const PROCESSOR = 'bullmq:processor_metadata';
const ADAPTED = Symbol.for('nestjs-ballast.processor');
/** BullMQ calls `process(job, token, signal)`, and makes the signal only for that many parameters. */
const SIGNAL_ARGUMENT = 2;

/** The same error to `instanceof`, with its code in what becomes the job's `failedReason`. */
function throwForQueue(error: unknown): never {
  if (!isResilienceError(error)) throw error;
  // By this name BullMQ knows to spend no more attempts.
  const name = classify(error) === 'permanent' ? 'UnrecoverableError' : error.name;
  throw Object.create(error, {
    name: { value: name },
    message: { value: publicText(error) },
    stack: { value: error.stack },
  }) as unknown;
}

function adapt(process: AnyFunction, signalIndex: number | undefined): AnyFunction {
  function adapted(this: unknown, ...args: unknown[]): unknown {
    const [job] = args;
    if (!isObject(job) || typeof job.moveToFailed !== 'function') return process.apply(this, args);
    if (signalIndex !== undefined && !isAbortSignal(args[signalIndex])) {
      args[signalIndex] = args[SIGNAL_ARGUMENT];
    }
    const context = new ExecutionContextHost(args, (this as object).constructor as Type, process);
    context.setType('bullmq');
    const inbound = new MessageInbound(context);
    const run = async (): Promise<unknown> => await process.apply(this, args);
    return scopes
      .run(inbound.scope, run)
      .catch(throwForQueue)
      .finally(() => {
        inbound.close();
      });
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
  for (const type of types.filter((it) => Reflect.hasMetadata(PROCESSOR, it))) {
    const chain = [...prototypeChain(type.prototype as object)];
    const holder = chain.find((it) => Object.hasOwn(it, 'process'));
    const process: unknown = holder && Reflect.get(holder, 'process');
    if (!holder || typeof process !== 'function' || ADAPTED in process) continue;
    const signalIndex = ownMethods(holder)?.get('process')?.signalIndex;
    Reflect.set(holder, 'process', adapt(process as AnyFunction, signalIndex));
  }
}
