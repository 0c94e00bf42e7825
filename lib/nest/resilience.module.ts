import {
  ConfigurableModuleBuilder,
  type DynamicModule,
  Global,
  Inject,
  Module,
  type Type,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { BUILT_IN } from '../pipeline/definitions.js';
import type { ResilienceModuleOptions } from '../pipeline/module-options.js';
import { options as optionsSchema, parse, parsed } from '../support/options.js';
import { isPlainObject } from '../util/objects.js';
import { processWide } from '../util/process-wide.js';
import { Application } from './application/application.js';
import { FEATURE_PRESETS } from './application/feature-presets.js';
import { Shutdown, SHUTDOWN } from './application/shutdown.js';
import { RUNTIME } from './application/tokens.js';
import { BINDING } from './binding.js';
import { adaptCacheInterceptors } from './internals/cache-interceptor.js';
import { ShutdownModule } from './internals/shutdown.module.js';
import type { MethodRuntime } from './method-runtime.js';
import { ResilienceService } from './resilience.service.js';
import { installHttp } from './transports/http/install-http.js';
import { installOverload } from './transports/http/install-overload.js';

const serviceClasses = processWide('services', () => new Set<Type>()).add(ResilienceService);

/** Lets code on the package's other build inject the service by its own class. */
function withServiceAliases(module: DynamicModule): DynamicModule {
  const others = [...serviceClasses].filter((type) => type !== ResilienceService);
  const aliases = others.map((provide) => ({ provide, useExisting: ResilienceService }));
  return { ...module, providers: [...(module.providers ?? []), ...aliases], exports: others };
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<ResilienceModuleOptions>()
    .setClassMethodName('forRoot')
    .setFactoryMethodName('createResilienceOptions')
    .setExtras<unknown>(undefined, withServiceAliases)
    .build();

const featureSchema = optionsSchema({
  presets: parsed('an object with a preset under each name', (input) =>
    isPlainObject(input) ? input : undefined,
  ),
});

/** Options that are at hand from the start, and so apply even to calls made by other factories. */
const READY_OPTIONS = Symbol('ready options');

/** Import it once, in the root module. It is global. */
@Global()
@Module({
  imports: [ShutdownModule],
  providers: [
    {
      provide: BINDING,
      inject: [ModulesContainer, { token: READY_OPTIONS, optional: true }],
      useFactory: (modules: ModulesContainer, options?: ResilienceModuleOptions): Application => {
        const application = new Application(modules);
        if (options) application.configure(options);
        return application;
      },
    },
    {
      provide: RUNTIME,
      inject: [BINDING, { token: MODULE_OPTIONS_TOKEN, optional: true }],
      useFactory: (
        application: Application,
        options: ResilienceModuleOptions = {},
      ): MethodRuntime => application.configure(options),
    },
    {
      provide: SHUTDOWN,
      inject: [BINDING],
      useFactory: ({ services, consumers }: Application): Shutdown =>
        new Shutdown(services, consumers),
    },
    ResilienceService,
  ],
  exports: [BINDING, RUNTIME, SHUTDOWN, ResilienceService],
})
export class ResilienceModule extends ConfigurableModuleClass {
  /** @internal */
  constructor(
    @Inject(BINDING) private readonly application: Application,
    @Inject(RUNTIME) private readonly runtime: MethodRuntime,
    @Inject(SHUTDOWN) private readonly shutdown: Shutdown,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
  ) {
    super();
  }

  static forRoot(options: ResilienceModuleOptions = {}): DynamicModule {
    const module = super.forRoot(options);
    const ready = { provide: READY_OPTIONS, useValue: options };
    return { ...module, providers: [...(module.providers ?? []), ready] };
  }

  /** Lets a module bring its own presets. They are the whole application's, as those of `forRoot` are. */
  static forFeature(feature: Required<Pick<ResilienceModuleOptions, 'presets'>>): DynamicModule {
    const { presets } = parse(featureSchema, feature, 'ResilienceModule.forFeature');
    // A class of its own, or Nest would take this for a second import.
    @Module({})
    class ResilienceFeatureModule {}
    return {
      module: ResilienceFeatureModule,
      providers: [{ provide: FEATURE_PRESETS, useValue: presets }],
    };
  }

  /** @internal Any later hook would come after the routes. */
  configure(): void {
    const { services, configuration } = this.runtime;
    const { overload } = configuration;
    const { httpAdapter } = this.adapterHost;
    // Only `@Idempotent`, or a policy of the user's, reads a route's response.
    const links = this.runtime.pipelines.flatMap(({ isHandler, description }) =>
      isHandler ? description : [],
    );
    const hasOwnKinds = configuration.definitions.length > BUILT_IN.length;
    installHttp(
      httpAdapter,
      services,
      hasOwnKinds || links.some(({ kind }) => kind === 'idempotent' || kind === 'custom'),
    );
    if (overload)
      this.shutdown.backlog = installOverload(
        httpAdapter,
        services,
        overload === true ? [] : overload.exempt,
      );
  }

  /** @internal */
  async onModuleInit(): Promise<void> {
    adaptCacheInterceptors(this.config.getGlobalInterceptors());
    await this.application.boot(this.runtime);
  }

  /** @internal */
  onApplicationBootstrap(): Promise<void> {
    return this.application.bootstrap(this.runtime);
  }

  /** @internal A global module's turn comes last. */
  beforeApplicationShutdown(): void {
    this.shutdown.beforeServerCloses();
  }

  /** @internal */
  onApplicationShutdown(): void {
    this.runtime.close();
    this.application.close();
  }
}
