import { Controller, Headers, Post, Res, UseInterceptors } from '@nestjs/common';
import { CONTROLLER_WATERMARK } from '@nestjs/common/constants.js';
import {
  AbstractHttpAdapter,
  BaseExceptionFilter,
  ExternalContextCreator,
  type ModulesContainer,
} from '@nestjs/core';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { ResilienceConfigError } from '../../classify/errors.js';
import { interceptorsOf } from './handlers.js';
import { traitsOf } from './method-traits.js';

export function nestHasChanged(what: string): Error {
  const problem = `this version of Nest has changed ${what}. Upgrade nestjs-ballast, or go back to the earlier Nest.`;
  return new ResilienceConfigError('ResilienceModule', problem);
}

/** Decorates a route with Nest's public decorators, and reads it back as every route is read. */
function readsRoutes(): boolean {
  const interceptor = { intercept: (): never => undefined as never };
  @Controller()
  class Sample {
    @Post()
    @UseInterceptors(interceptor)
    handle(@Res() response: unknown, @Headers('a') header: unknown): unknown {
      return [response, header];
    }
  }
  const { write, handlerSends, inputs } = traitsOf(Sample.prototype, 'handle');
  const isRoute = write !== undefined && handlerSends && inputs?.headers[0] === 'a';
  const [given] = interceptorsOf(Reflect.get(Sample.prototype, 'handle'));
  return isRoute && given === interceptor && Reflect.hasMetadata(CONTROLLER_WATERMARK, Sample);
}

function has(holder: object, ...members: string[]): boolean {
  return members.every((member) => member in holder);
}

/** Fails the boot if anything that this folder relies on is gone, rather than protect less. */
export function checkNest(modules: ModulesContainer): void {
  const all = [...modules.values()];
  const wrappers = all.flatMap(({ providers }) => [...providers.values()]);
  const checks = {
    'the metadata of routes': readsRoutes(),
    'how it orders modules': all.every((it) => has(it, 'distance', 'injectables', 'middlewares')),
    'how it keeps providers':
      wrappers.every((it) => has(it, 'instance', 'isDependencyTreeStatic')) &&
      wrappers.some(({ inject, metatype }) => inject && typeof metatype === 'function'),
    'how it registers routes': has(AbstractHttpAdapter.prototype, 'get', 'post'),
    'its exception filters':
      has(BaseExceptionFilter.prototype, 'catch') &&
      has(BaseExceptionFilterContext.prototype, 'createContext'),
    'how it makes resolvers': has(ExternalContextCreator.prototype, 'create'),
  };
  for (const [what, holds] of Object.entries(checks)) if (!holds) throw nestHasChanged(what);
}
