import type { ModulesContainer } from '@nestjs/core';
import { ResilienceConfigError } from '../../classify/errors.js';
import { Consumers } from '../../consumers/consumers.js';
import { ApplicationServices } from '../../context/services.js';
import { kindOf } from '../../pipeline/definitions.js';
import { checkModuleOptions, type ResilienceModuleOptions } from '../../pipeline/module-options.js';
import { checkName } from '../../pipeline/names.js';
import { EVERYTHING } from '../../pipeline/overrides.js';
import { ignore } from '../../util/objects.js';
import { type Binding, BINDING, runningApplications } from '../binding.js';
import { declaredMethods } from '../declaration.js';
import { adoptProviders, adoptServers } from '../internals/brokers/install-consumers.js';
import { checkNest } from '../internals/check-nest.js';
import { DegradationHandlers } from '../internals/degradation-handlers.js';
import {
  allClasses,
  applyClassDecorators,
  bindInstances,
  decoratedClasses,
} from '../internals/discovery.js';
import { Providers } from '../internals/providers.js';
import { watchTransactionHosts, type WatchedHost } from '../internals/transaction-hosts.js';
import { MethodRuntime } from '../method-runtime.js';
import { installTransports } from '../transports/install-transports.js';
import { checkTransactions } from './check-transactions.js';
import { withFeaturePresets } from './feature-presets.js';

const OPTIONS_WAIT_MS = 30_000;

/**
 * Ties the decorated instances of one Nest application to its runtime. It depends on no provider,
 * so that those which supply the module's options may have decorated methods too.
 */
export class Application implements Binding {
  readonly services = new ApplicationServices();
  readonly consumers = new Consumers(this.services);
  runtime: MethodRuntime | undefined;
  private readonly handlers: DegradationHandlers;
  private readonly providers: Providers;
  private readonly configured: Promise<void>;
  private hosts: WatchedHost[] = [];
  private announceConfigured = ignore;

  constructor(private readonly modules: ModulesContainer) {
    if ([...modules.values()].filter(({ providers }) => providers.has(BINDING)).length > 1) {
      const problem =
        'it is imported more than once, so some of its options would be lost. It is global: ' +
        'keep one forRoot() in the root module, and remove the other imports.';
      throw new ResilienceConfigError('ResilienceModule', problem);
    }
    checkNest(modules);
    this.handlers = new DegradationHandlers(modules);
    this.configured = new Promise((resolve) => (this.announceConfigured = resolve));
    applyClassDecorators(modules);
    this.providers = new Providers(modules);
    this.services.providerOf = this.providers.find;
    bindInstances(modules, this, this.providers.note);
    installTransports(modules, allClasses(modules));
    adoptServers(modules, this.consumers);
  }

  configure(options: ResilienceModuleOptions): MethodRuntime {
    if (this.runtime) return this.runtime;
    const runtime = new MethodRuntime(
      checkModuleOptions(withFeaturePresets(options, this.modules)),
      this.services,
    );
    runtime.provide = this.handlers.provide;
    runtime.adopt(decoratedClasses(this.modules));
    if (options.tenant) installTransports(this.modules, allClasses(this.modules), true);
    this.announceConfigured();
    return (this.runtime = runtime);
  }

  readonly whenConfigured = (): Promise<void> =>
    new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        const problem =
          'its options have not loaded in 30 s. The factory cannot wait for a method with ' +
          '@Resilience or @Idempotent, as that waits for the options.';
        reject(new ResilienceConfigError('ResilienceModule.forRootAsync', problem));
      }, OPTIONS_WAIT_MS);
      void this.configured.then(() => {
        clearTimeout(timer);
        resolve();
      });
    });

  /** Takes in what factories made meanwhile, and says what looks wrong. */
  async boot(runtime: MethodRuntime): Promise<void> {
    bindInstances(this.modules, this, this.providers.note);
    installTransports(this.modules, allClasses(this.modules), this.services.tenant !== undefined);
    runtime.adopt(decoratedClasses(this.modules));
    this.checkInstances(runtime);
    for (const { target } of runtime.configuration.overrides) {
      checkName('ResilienceModule: overrides', target, [EVERYTHING, ...runtime.names]);
    }
    await runtime.changes.join();
    adoptProviders(this.modules, allClasses(this.modules), this.consumers);
    this.hosts = watchTransactionHosts(this.modules, this.services);
    await this.handlers.check();
    runningApplications.set(this.services, runtime);

    const needy = runtime.configuration.definitions.filter((it) => it.needsTimeout).map(kindOf);
    const unbounded = runtime.pipelines.filter(({ label, description }) => {
      const kinds = description.map(({ kind }) => kind);
      return (
        !runtime.configuration.presets.has(label) &&
        kinds.some((kind) => needy.includes(kind)) &&
        !kinds.some((kind) => kind.endsWith('Timeout'))
      );
    });
    if (unbounded.length === 0) return;
    this.services.log.warnOnce(
      `No timeout on ${unbounded.map(({ label }) => label).join(', ')}. A call that hangs is ` +
        'never retried, never counted by a breaker and never frees its slot. Add @Timeout.',
    );
  }

  /** By now every ORM has connected. */
  bootstrap(runtime: MethodRuntime): Promise<void> {
    return checkTransactions(runtime, this.hosts);
  }

  close(): void {
    runningApplications.delete(this.services);
  }

  /** Whether two instances mean the same thing by one key is not for us to guess. */
  private checkInstances({ configuration }: MethodRuntime): void {
    if (configuration.idempotency?.perInstance !== undefined) return;
    for (const type of new Set(decoratedClasses(this.modules))) {
      const undecided = declaredMethods(type.prototype as object).find(({ stages }) =>
        stages.idempotent?.some(({ perInstance }) => perInstance === undefined),
      );
      const tokens = undecided ? this.providers.tokensOf(type) : [];
      if (!undecided || tokens.length < 2) continue;
      throw new ResilienceConfigError(
        `@Idempotent on ${type.name}.${String(undecided.key)}`,
        `the class has several instances (${tokens.join(', ')}), which would share its keys. ` +
          'Set `perInstance` to true if each has its own, as for a tenant, or else to false.',
      );
    }
  }
}
