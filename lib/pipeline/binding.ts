import { applicationIn, scopes } from '../core/context.js';
import { Host, standaloneHost } from '../core/host.js';
import { processWide } from '../core/process-wide.js';
import { surrounding } from '../core/scope.js';
import { checkModuleOptions } from './module-options.js';
import { Runtime } from './runtime.js';

/** The injection token of an application's `Binding`, and the property that it is put in. */
export const BINDING = Symbol.for('nestjs-ballast.binding');

/** How an instance finds the application that it belongs to. */
export interface Binding {
  /** Absent while `forRootAsync` is still loading its options. */
  readonly runtime: Runtime | undefined;
  readonly whenConfigured: () => Promise<void>;
}

/** The runtimes of the applications that have not been closed. */
export const runningApplications = processWide('applications', () => new Map<Host, Runtime>());

/** The application of the current request or call, or else the only one that has a store. */
export function surroundingRuntime(): Runtime | undefined {
  const host = applicationIn(surrounding(scopes.getStore()));
  if (host) return runningApplications.get(host);
  const withStore = [...runningApplications.values()].filter(
    (it) => it.configuration.idempotency?.store,
  );
  return withStore.length === 1 ? withStore[0] : undefined;
}

const ownRuntimes = new WeakMap<object, Runtime>();

/** For an instance outside any application: inline options only, and state of its own. */
export function ownRuntime(instance: object): Runtime {
  let runtime = ownRuntimes.get(instance);
  if (!runtime) {
    const configuration = { ...checkModuleOptions(), isOutsideApplication: true };
    runtime = new Runtime(configuration, new Host(standaloneHost.log));
    ownRuntimes.set(instance, runtime);
  }
  return runtime;
}
