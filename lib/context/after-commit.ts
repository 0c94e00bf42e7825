import { AsyncResource } from 'node:async_hooks';
import { ResilienceConfigError } from '../classify/errors.js';
import { enclosingScope, scopes } from '../core/scope.js';
import { detach } from './current-call.js';
import { standaloneServices } from './services.js';
import { applicationIn } from './tenant.js';
import { transactionContext } from './transaction.js';
import { unitTest } from './unit-test.js';

const MAX_CALLBACKS = 100_000;

/**
 * Calls `fn`, detached, once the transaction around this code has committed, and never if it rolls
 * back. The caller does not wait for `fn`, though a shutdown does. Its failure is logged.
 */
export function afterCommit(fn: () => unknown): void {
  const refuse = (problem: string): never => {
    throw new ResilienceConfigError('afterCommit()', problem);
  };
  if (typeof fn !== 'function') refuse('it takes a function, as in afterCommit(() => send(mail)).');
  if (unitTest.current && !transactionContext()) {
    void fn();
    return;
  }
  const { fate, callbacks, root } =
    transactionContext()?.heir ??
    refuse(
      'no transaction is open. Call it below @Idempotent({ transactional: true }), or below ' +
        'the @Transactional() of @nestjs-cls/transactional.',
    );
  if (callbacks.length >= MAX_CALLBACKS) refuse(`a transaction takes at most ${MAX_CALLBACKS}.`);

  const services =
    applicationIn(enclosingScope(scopes.getStore())) ?? root.access.services ?? standaloneServices;
  const run = async (): Promise<void> => {
    services.workBegan();
    try {
      await fn();
    } catch (error) {
      services.log.fault('A function given to afterCommit() failed', error);
    }
    services.workEnded();
  };
  const callback = detach(() => AsyncResource.bind(() => void run()));
  if (fate === 'committed') callback();
  else callbacks.push(callback);
}
