import { types } from 'node:util';
import { Inject, Optional, type Type } from '@nestjs/common';
import { defer, from, mergeMap, type Observable } from 'rxjs';
import { ResilienceConfigError } from '../../classify/errors.js';
import { currentTry } from '../../consumers/delivery.js';
import { PatientCall } from '../../consumers/patient-call.js';
import { undeclaredObservable } from '../../context/attempt.js';
import { currentCall } from '../../context/current-call.js';
import { callDetached } from '../../context/detached.js';
import { MethodInvocation } from '../../context/method-invocation.js';
import { unitTest } from '../../context/unit-test.js';
import type { CallNode } from '../../core/call.js';
import { isAbortSignal } from '../../core/caller-signal.js';
import type { Call } from '../../core/contract.js';
import { observe } from '../../core/invoke.js';
import { enclosingScope, scopes } from '../../core/scope.js';
import type { Pipeline } from '../../pipeline/pipeline.js';
import { type AnyFunction, isObject } from '../../util/objects.js';
import { type Binding, BINDING, currentRuntime, ownRuntime } from '../binding.js';
import {
  DECLARATION,
  isOnlyDetached,
  isOnlyInherited,
  type MethodDeclaration,
} from '../declaration.js';
import { isProcessor } from '../internals/brokers/bullmq.js';
import {
  declaredReturn,
  isEventStream,
  mayReturnIterable,
  transportOf,
} from '../internals/method-traits.js';
import { iterate, iterateForClient, type Prepare, withReadersSignal } from './iterable-call.js';
import { type Returns, UntypedCall } from './untyped-call.js';

type Owner = object & { [BINDING]?: Binding };

function classOf(owner: object): Type {
  return (typeof owner === 'function' ? owner : owner.constructor) as Type;
}

/** A promise means that the application's options must be waited for. */
function findPipeline(self: unknown, declaration: MethodDeclaration): Pipeline | Promise<void> {
  const owner = (self ?? declaration.holder) as Owner;
  const type = classOf(owner);
  const binding = owner[BINDING];
  const runtime = binding?.runtime;
  if (runtime) return runtime.pipelineOf(type, declaration);
  // The options may themselves come from this instance, so only what needs them waits for them.
  const needsOptions = declaration.preset?.preset ?? declaration.stages.idempotent;
  if (binding && needsOptions) return binding.whenConfigured();
  // In a store of its own, an instance made with `new` would forget its keys with each request.
  const application = declaration.stages.idempotent && currentRuntime();
  if (application) return application.pipelineOf(type, declaration, true);
  return ownRuntime(owner).pipelineOf(type, declaration, binding !== undefined);
}

function callersSignal(
  { label, isHandler }: Pipeline,
  args: readonly unknown[],
  index: number | undefined,
): AbortSignal | undefined {
  const given = index === undefined ? undefined : args[index];
  if (given === undefined || given === null) return undefined;
  if (isAbortSignal(given)) return given;
  // A transport may put an argument of its own there.
  if (isHandler) return undefined;
  throw new ResilienceConfigError(label, 'its @Signal() parameter was passed something else.');
}

/** Gives a caller that expects an Observable the real error, in place of "pipe is not a function". */
function refuseSubscribers(
  promise: Promise<unknown>,
  invocation: MethodInvocation,
): Promise<unknown> {
  const refuse = (): never => {
    throw undeclaredObservable(invocation);
  };
  return Object.assign(promise, { pipe: refuse, subscribe: refuse });
}

/** Set for a call that waits for its turn, in place of refusing a message. */
function patientCall(
  pipeline: Pipeline,
  { key }: MethodDeclaration,
  self: unknown,
): PatientCall | undefined {
  const current = currentTry();
  if (current === undefined) return undefined;
  const isProcess = key === 'process' && isObject(self) && isProcessor(self.constructor);
  const isHandler =
    (pipeline.isHandler || isProcess) && enclosingScope(scopes.getStore())?.call === undefined;
  return new PatientCall(current, pipeline, isHandler);
}

/** Keeps only what a method cannot run without: its signal, and an Observable for `@Sse`. */
function unprotected(
  { signalIndex, isGenerator, holder, key }: MethodDeclaration,
  method: AnyFunction,
  self: unknown,
  args: unknown[],
): unknown {
  if (signalIndex !== undefined) args[signalIndex] ??= currentCall().signal;
  const result = method.apply(self, args);
  return isGenerator && isEventStream(Reflect.get(holder, key))
    ? from(result as AsyncIterable<unknown>)
    : result;
}

function createWrapper(declaration: MethodDeclaration, method: AnyFunction): AnyFunction {
  const work = ({ target, args }: Call): unknown => {
    const { signalIndex } = declaration;
    if (signalIndex === undefined) return method.apply(target, args as unknown[]);
    return method.apply(target, Object.assign([...args], { [signalIndex]: currentCall().signal }));
  };

  // Most methods have one class and one application.
  let last: { type: unknown; binding: Binding; pipeline: Pipeline } | undefined;
  const pipelineFor = (self: unknown): Pipeline | Promise<void> => {
    const binding = (self as Owner | undefined)?.[BINDING];
    if (binding?.runtime === undefined) return findPipeline(self, declaration);
    const type = classOf(self as Owner);
    if (last?.binding === binding && last.type === type) return last.pipeline;
    return (last = { type, binding, pipeline: findPipeline(self, declaration) as Pipeline })
      .pipeline;
  };

  let mistakenForPromise = false;
  const asPromise = (self: unknown, args: unknown[], untyped?: UntypedCall): Promise<unknown> => {
    try {
      const pipeline = pipelineFor(self);
      if (pipeline instanceof Promise) return pipeline.then(() => asPromise(self, args, untyped));
      const given = callersSignal(pipeline, args, declaration.signalIndex);
      const signal = untyped !== undefined ? untyped.signalBeside(given) : given;
      const watched = untyped !== undefined ? untyped.watch(work) : work;
      const patient = patientCall(pipeline, declaration, self);
      if (patient !== undefined) return patient.start(self, args, pipeline.run, watched, signal);
      const invocation = new MethodInvocation(pipeline, self, args);
      const promise = invocation.start(pipeline.run, watched, signal);
      // Once it is known, a caller that is turned away or queued must be told as well.
      mistakenForPromise =
        invocation.mistakenForPromise || (mistakenForPromise && !invocation.started);
      return mistakenForPromise ? refuseSubscribers(promise, invocation) : promise;
    } catch (error) {
      return Promise.reject(error);
    }
  };

  const asObservable = (self: unknown, args: unknown[], prepare?: Prepare): Observable<unknown> =>
    defer(() => {
      const pipeline = findPipeline(self, declaration);
      if ('then' in pipeline)
        return from(pipeline).pipe(mergeMap(() => asObservable(self, args, prepare)));
      const given = callersSignal(pipeline, args, declaration.signalIndex);
      const signal = prepare ? withReadersSignal(given) : given;
      const patient = patientCall(pipeline, declaration, self);
      const enter = (): CallNode => {
        const invocation = new MethodInvocation(pipeline, self, args);
        patient?.watch(invocation);
        prepare?.(invocation);
        return invocation.enter(work);
      };
      const source = observe(pipeline.run, enter, signal);
      return patient ? patient.observable(source) : source;
    });

  const { holder, key } = declaration;
  const isHandler = (): boolean => transportOf(Reflect.get(holder, key)) !== undefined;
  const asIterable = (self: unknown, args: unknown[]): unknown => {
    const subscribe = (prepare: Prepare): Observable<unknown> => {
      const start = (): Observable<unknown> => asObservable(self, args, prepare);
      return declaration.detached && !isHandler()
        ? (callDetached(start) as Observable<unknown>)
        : start();
    };
    return isEventStream(Reflect.get(holder, key))
      ? iterateForClient(subscribe)
      : iterate(subscribe);
  };

  let protect: (self: unknown, args: unknown[]) => unknown = asPromise;
  if (declaration.isGenerator) protect = asIterable;
  else if (declaredReturn(holder, key) === 'observable') protect = asObservable;
  else if (mayReturnIterable(holder, key, method)) {
    const returns: Returns = { mayIterate: undefined };
    protect = (self, args) => {
      if (returns.mayIterate === undefined && (isHandler() || isOnlyDetached(declaration)))
        return (protect = asPromise)(self, args);
      const untyped = new UntypedCall(returns);
      return untyped.result(asPromise(self, args, untyped));
    };
  }

  let isHelper: boolean | undefined;
  return function wrapper(this: unknown, ...args: unknown[]): unknown {
    // With a foreign wrapper between two of our decorators, the lower of our wrappers steps aside.
    if (declaration.wrapper !== wrapper) return method.apply(this, args);
    if (unitTest.current !== undefined) return unprotected(declaration, method, this, args);
    // A helper or a fallback is a part of the call that uses it, and must not meet the class's policies again.
    isHelper ??= isOnlyInherited(declaration) && !isHandler();
    if (isHelper && enclosingScope(scopes.getStore())?.call?.target === this)
      return unprotected(declaration, method, this, args);
    // A handler keeps its request, and only its client is ignored.
    if (!declaration.detached || protect === asIterable || isHandler()) return protect(this, args);
    return callDetached(() =>
      isOnlyDetached(declaration) ? method.apply(this, args) : protect(this, args),
    );
  };
}

/** Nest keeps routes, guards and patterns on the function itself. */
function copyIdentity(from: AnyFunction, to: AnyFunction): AnyFunction {
  const { name, length } = from;
  Object.defineProperties(Object.assign(to, from), {
    name: { value: name },
    length: { value: length },
  });
  for (const key of Reflect.getOwnMetadataKeys(from)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, from), to);
  }
  return to;
}

/** Puts the pipeline around `method`, unless it is there already. */
export function wrap(declaration: MethodDeclaration, method: AnyFunction): AnyFunction {
  if (method === declaration.wrapper) return method;
  const { holder } = declaration;
  declaration.isGenerator ||= types.isGeneratorFunction(method) && types.isAsyncFunction(method);
  if (!declaration.wrapper && typeof holder !== 'function') {
    Inject(BINDING)(holder, BINDING);
    Optional()(holder, BINDING);
  }
  declaration.wrapper = copyIdentity(method, createWrapper(declaration, method));
  Reflect.defineMetadata(DECLARATION, declaration, declaration.wrapper);
  return declaration.wrapper;
}
