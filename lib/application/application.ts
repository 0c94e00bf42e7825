import type { ModulesContainer } from '@nestjs/core';
import { ResilienceConfigError } from '../core/errors.js';
import { Host } from '../core/host.js';
import { ignore } from '../core/types.js';
import { type Binding, BINDING, runningApplications } from '../pipeline/binding.js';
import { declaredMethods } from '../pipeline/declaration.js';
import { checkModuleOptions, type ResilienceModuleOptions } from '../pipeline/module-options.js';
import { Runtime } from '../pipeline/runtime.js';
import { installTransports } from '../transports/install-transports.js';
import { DegradationHandlers } from './degradation-handlers.js';
import { allClasses, applyClassDecorators, bindInstances, decoratedClasses } from './discovery.js';
import { Providers } from './providers.js';

const OPTIONS_WAIT_MS = 30_000;
const NEEDS_TIMEOUT = ['retry', 'circuitBreaker', 'bulkhead'];

/**
 * Ties the decorated instances of one Nest application to its runtime. It depends on no provider,
 * so that those which supply the module's options may have decorated methods too.
 */
export class Application implements Binding {
  readonly host = new Host();
  runtime: Runtime | undefined;
  private readonly handlers: DegradationHandlers;
  private readonly providers: Providers;
  private readonly configured: Promise<void>;
  private announceConfigured = ignore;

  constructor(private readonly modules: ModulesContainer) {
    if ([...modules.values()].filter(({ providers }) => providers.has(BINDING)).length > 1) {
      const problem =
        'it is imported more than once, so some of its options would be lost. It is global: ' +
        'keep one forRoot() in the root module, and remove the other imports.';
      throw new ResilienceConfigError('ResilienceModule', problem);
    }
    this.handlers = new DegradationHandlers(modules);
    this.configured = new Promise((resolve) => (this.announceConfigured = resolve));
    applyClassDecorators(modules);
    this.providers = new Providers(modules);
    this.host.providerOf = this.providers.find;
    bindInstances(modules, this, this.providers.note);
    installTransports(modules, allClasses(modules));
  }

  configure(options: ResilienceModuleOptions): Runtime {
    if (this.runtime) return this.runtime;
    const runtime = new Runtime(checkModuleOptions(options), this.host, this.handlers.provide);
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
  async boot(runtime: Runtime): Promise<void> {
    bindInstances(this.modules, this, this.providers.note);
    installTransports(this.modules, allClasses(this.modules), this.host.tenant !== undefined);
    runtime.adopt(decoratedClasses(this.modules));
    this.checkInstances(runtime);
    await this.handlers.check();
    runningApplications.set(this.host, runtime);

    const unbounded = runtime.pipelines.filter(({ label, description }) => {
      const kinds = description.map(({ kind }) => kind);
      return (
        !runtime.configuration.presets.has(label) &&
        kinds.some((kind) => NEEDS_TIMEOUT.includes(kind)) &&
        !kinds.some((kind) => kind.endsWith('Timeout'))
      );
    });
    if (unbounded.length === 0) return;
    this.host.log.warnOnce(
      `No timeout on ${unbounded.map(({ label }) => label).join(', ')}. A call that hangs is ` +
        'never retried, never counted by a breaker and never frees its slot. Add @Timeout.',
    );
  }

  close(): void {
    runningApplications.delete(this.host);
  }

  /** Whether two instances mean the same thing by one key is not for us to guess. */
  private checkInstances({ configuration }: Runtime): void {
    if (configuration.idempotency?.perInstance !== undefined) return;
    for (const type of new Set(decoratedClasses(this.modules))) {
      const undecided = declaredMethods(type.prototype as object).find(
        ({ idempotent }) => idempotent && idempotent.perInstance === undefined,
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
