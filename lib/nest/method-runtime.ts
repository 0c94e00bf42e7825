import type { Type } from '@nestjs/common';
import { ResilienceConfigError } from '../classify/errors.js';
import { invocationOf } from '../context/context-scope.js';
import type { Method, MethodTraits } from '../contract/method.js';
import { Pipeline } from '../pipeline/pipeline.js';
import type { Declared } from '../pipeline/resolve-stages.js';
import { Runtime } from '../pipeline/runtime.js';
import type { AnyFunction } from '../util/objects.js';
import {
  classDeclaration,
  DECLARATION,
  declaredMethods,
  isOnlyDetached,
  type MethodDeclaration,
} from './declaration.js';
import { membersOf } from './decorators/class-members.js';
import { ExecutionContextHost } from './internals/handlers.js';
import { isScheduledOnce, traitsOf } from './internals/method-traits.js';
import { describeRoute } from './internals/openapi.js';
import { bindToRequest } from './transports/http/route-binding.js';

/** A decorated method as one class has it. Subclasses inherit the method, not its state. */
type Member = readonly [Type, MethodDeclaration];

/** Gives the instance of a class, such as a `@Degrade` handler, for a request to a controller. */
export type Provide = <T extends object>(
  type: Type<T>,
  controller: Type,
) => (request: unknown) => T | Promise<T>;

function checkSignature(
  label: string,
  { returns, transport }: MethodTraits,
  own: MethodDeclaration,
): void {
  if (!own.wrapper) {
    const problem = 'it does nothing alone. Add @Timeout, or another policy, to the method.';
    throw new ResilienceConfigError(`@Signal on ${label}`, problem);
  }
  if (own.cancelOn && !transport) {
    const problem = 'it belongs on a route, resolver or gRPC method, whose client it speaks of.';
    throw new ResilienceConfigError(`@CancelOn on ${label}`, problem);
  }
  if (typeof returns === 'object' && !transport && !isOnlyDetached(own)) {
    throw new ResilienceConfigError(
      label,
      `it is declared to return ${returns.synchronous}, but a decorated method returns a promise. ` +
        'Make it async and declare a Promise, or return an Observable.',
    );
  }
}

/** A method that is only reached through `super` has the class's policies around its override already. */
function inheritedBy(type: Type, { key, holder }: MethodDeclaration): Declared | undefined {
  const declared = classDeclaration(type);
  if (!declared || typeof holder === 'function') return undefined;
  const effective = Reflect.get(type.prototype as object, key) as AnyFunction;
  if (effective !== Reflect.get(holder, key)) {
    return !Reflect.hasMetadata(DECLARATION, effective) && traitsOf(holder, key).transport
      ? declared
      : undefined;
  }
  return membersOf(type).some(([, name]) => name === key) ? declared : undefined;
}

/** A runtime that makes pipelines for decorated methods. */
export class MethodRuntime extends Runtime {
  provide: Provide = (type) => () => new type();
  private readonly byMember = new Map<MethodDeclaration, Map<Type, Pipeline>>();
  private readonly firstByName = new Map<string, Type>();
  private readonly adopted = new Set<Type>();

  /** Builds the pipelines of these classes together, so that they can share names. */
  adopt(types: Iterable<Type>): void {
    const fresh = [...new Set(types)].filter((type) => !this.adopted.has(type));
    this.addMembers(
      fresh.flatMap((type) =>
        declaredMethods(type.prototype as object).map((method): Member => [type, method]),
      ),
    );
    for (const type of fresh) this.adopted.add(type);
  }

  /** `alone` leaves the other methods of the class for later. */
  pipelineOf(type: Type, declaration: MethodDeclaration, alone = false): Pipeline {
    const known = this.byMember.get(declaration)?.get(type);
    if (known) return known;
    // What remains after adoption is a static method, or one that is reached through `super`.
    if (alone || this.adopted.has(type)) this.addMembers([[type, declaration]]);
    else this.adopt([type]);
    return this.pipelineOf(type, declaration);
  }

  private addMembers(members: readonly Member[]): void {
    const labels = new Set(this.pipelines.map(({ label }) => label));
    const added = members.map(([type, own]) => {
      const name = `${type.name}.${String(own.key)}`;
      let label = name;
      for (let twin = 2; labels.has(label); twin++) label = `${name}#${twin}`;
      labels.add(label);
      if (!this.firstByName.has(name)) this.firstByName.set(name, type);
      const method = this.describe(type, own, this.firstByName.get(name) !== type);
      checkSignature(label, method, own);
      if (isScheduledOnce(Reflect.get(own.holder, own.key) as AnyFunction)) {
        this.services.log.warnOnce(
          `${label} carries the @Timeout of @nestjs/schedule, which runs it once after a delay. ` +
            'To limit how long it may take, import Timeout from nestjs-ballast.',
        );
      }
      if (own.assumedOrder) this.services.log.stateChange(label, 'log', own.assumedOrder);
      const inherited = inheritedBy(type, own);
      return {
        type,
        own,
        pipeline: new Pipeline(this.services, { label, own, inherited, method }),
      };
    });

    this.add(added.map(({ pipeline }) => pipeline));
    for (const { type, own, pipeline } of added) {
      const byType = this.byMember.get(own) ?? new Map<Type, Pipeline>();
      this.byMember.set(own, byType.set(type, pipeline));
    }
  }

  private describe(
    type: Type,
    { holder, key, isGenerator }: MethodDeclaration,
    hasNamesake: boolean,
  ): Method {
    const members = typeof holder === 'function' ? type : (type.prototype as object);
    const handler = Reflect.get(members, key) as AnyFunction;
    return {
      ...traitsOf(holder, key),
      ...(isGenerator && { returns: 'observable' }),
      hasNamesake,
      key,
      members,
      bindToRequest: () => {
        bindToRequest(handler);
      },
      document: (notes) => {
        describeRoute(type, key, handler, notes);
      },
      executionContext: (call) =>
        invocationOf(call).inbound?.executionContext(type, handler) ??
        new ExecutionContextHost([...call.args], type, handler),
      provide: (wanted) => {
        const instanceFor = this.provide(wanted, type);
        return (call) => instanceFor(invocationOf(call).inbound?.request);
      },
    };
  }
}
