import { ApplicationServices, standaloneServices } from '../context/services.js';
import { applicationIn } from '../context/tenant.js';
import { enclosingScope, scopes } from '../core/scope.js';
import { checkModuleOptions } from '../pipeline/module-options.js';
import { processWide } from '../util/process-wide.js';
import { MethodRuntime } from './method-runtime.js';

/** The injection token of an application's `Binding`, and the property that it is put in. */
export const BINDING = Symbol.for('nestjs-ballast.binding');

/** How an instance finds the application that it belongs to. */
export interface Binding {
  /** Absent while `forRootAsync` is still loading its options. */
  readonly runtime: MethodRuntime | undefined;
  readonly whenConfigured: () => Promise<void>;
}

/** The runtimes of the applications that have not been closed. */
export const runningApplications = processWide(
  'applications',
  () => new Map<ApplicationServices, MethodRuntime>(),
);

/** The application of the current request or call, or else the only one that has a store. */
export function currentRuntime(): MethodRuntime | undefined {
  const services = applicationIn(enclosingScope(scopes.getStore()));
  if (services) return runningApplications.get(services);
  const withStore = [...runningApplications.values()].filter(
    (it) => it.configuration.idempotency?.store,
  );
  return withStore.length === 1 ? withStore[0] : undefined;
}

const ownRuntimes = new WeakMap<object, MethodRuntime>();

/** For an instance outside any application: inline options only, and state of its own. */
export function ownRuntime(instance: object): MethodRuntime {
  let runtime = ownRuntimes.get(instance);
  if (!runtime) {
    const configuration = { ...checkModuleOptions(), isOutsideApplication: true };
    runtime = new MethodRuntime(configuration, new ApplicationServices(standaloneServices.log));
    ownRuntimes.set(instance, runtime);
  }
  return runtime;
}
