import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Inject,
  Module,
} from '@nestjs/common';
import { ResilienceConfigError } from '../classify/errors.js';
import { RUNTIME } from '../nest/application/tokens.js';
import type { Runtime } from '../pipeline/runtime.js';
import { name as nameSchema, options as optionsSchema, parse } from '../support/options.js';
import { isPlainObject } from '../util/objects.js';
import { fetchOn } from './create-fetch.js';
import type { FetchOptions } from './fetch.options.js';

type UnnamedOptions = Omit<FetchOptions, 'name'>;

export interface ResilientHttpAsyncOptions extends ConfigurableModuleAsyncOptions<
  UnnamedOptions,
  'createFetchOptions'
> {
  /** What `@InjectFetch` asks for. Required. */
  name: string;
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<UnnamedOptions>()
    .setFactoryMethodName('createFetchOptions')
    .build();

const namedSchema = optionsSchema({ name: nameSchema });

/** The injection token of a registered client, for `inject` lists and `overrideProvider`. */
export function getFetchToken(name: string): symbol {
  return Symbol.for(`nestjs-ballast.fetch ${name}`);
}

/** Injects the `fetch` that `ResilientHttpModule` registered under this name. */
export function InjectFetch(name: string): PropertyDecorator & ParameterDecorator {
  return Inject(getFetchToken(parse(nameSchema, name, '@InjectFetch')));
}

function withClient(module: DynamicModule, name: string): DynamicModule {
  const provide = getFetchToken(parse(namedSchema, { name }, 'ResilientHttpModule').name);
  const where = `ResilientHttpModule "${name}"`;
  const useFactory = (options: unknown, runtime: Runtime | undefined): typeof fetch => {
    if (!runtime) {
      throw new ResilienceConfigError(
        where,
        'import ResilienceModule.forRoot() in the root module.',
      );
    }
    if (!isPlainObject(options)) {
      throw new ResilienceConfigError(where, 'its factory must return an object of options.');
    }
    return fetchOn(runtime, { ...options, name }, where);
  };
  const inject = [MODULE_OPTIONS_TOKEN, { token: RUNTIME, optional: true }];
  const providers = [...(module.providers ?? []), { provide, inject, useFactory }];
  return { ...module, module: ResilientHttpModule, providers, exports: [provide] };
}

/** Provides a resilient `fetch` that the application's health, events and metrics see. */
@Module({})
export class ResilientHttpModule {
  static register(options: FetchOptions & { name: string }): DynamicModule {
    return withClient(ConfigurableModuleClass.register(options), options.name);
  }

  static registerAsync(options: ResilientHttpAsyncOptions): DynamicModule {
    return withClient(ConfigurableModuleClass.registerAsync(options), options.name);
  }
}
