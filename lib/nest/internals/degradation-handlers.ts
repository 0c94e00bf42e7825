import type { Type } from '@nestjs/common';
import { ContextIdFactory, ModuleRef, type ModulesContainer } from '@nestjs/core';
import { messageOf, ResilienceConfigError } from '../../classify/errors.js';

type Resolver<T> = (request: unknown) => Promise<T>;

/** Finds the classes that `@Degrade` names. Like a guard, one need not be listed as a provider. */
export class DegradationHandlers {
  private readonly checks: (() => Promise<unknown>)[] = [];

  constructor(private readonly modules: ModulesContainer) {}

  readonly provide = <T extends object>(handler: Type<T>, controller: Type): Resolver<T> => {
    let resolver: Promise<Resolver<T>> | undefined;
    const prepare = (): Promise<Resolver<T>> =>
      (resolver ??= this.resolverFor(handler, controller));
    this.checks.push(prepare);
    return async (request) => (await prepare())(request);
  };

  /** A handler that cannot be built must fail the boot, not the first outage. */
  async check(): Promise<void> {
    for (const prepare of this.checks.splice(0)) await prepare();
  }

  private async resolverFor<T extends object>(
    handler: Type<T>,
    controller: Type,
  ): Promise<Resolver<T>> {
    const modules = [...this.modules.values()];
    const home = modules.find(
      (it) => it.controllers.has(controller) || it.providers.has(controller),
    );
    const provider = [home, ...modules].find((module) => module?.providers.has(handler));
    const moduleRef = (provider ?? home ?? modules[0])?.getProviderByKey<ModuleRef>(
      ModuleRef,
    ).instance;
    const wrapper = provider?.getProviderByKey<T>(handler);

    if (moduleRef && wrapper && !(wrapper.isDependencyTreeStatic() && !wrapper.isTransient)) {
      return (request) => {
        const contextId = ContextIdFactory.getByRequest(request as object);
        moduleRef.registerRequestByContextId(request, contextId);
        return moduleRef.resolve(handler, contextId);
      };
    }
    try {
      const instance = wrapper?.instance ?? (await moduleRef?.create(handler)) ?? new handler();
      return () => Promise.resolve(instance);
    } catch (error) {
      throw new ResilienceConfigError(
        `@Degrade(${handler.name}) in ${controller.name}`,
        messageOf(error),
      );
    }
  }
}
