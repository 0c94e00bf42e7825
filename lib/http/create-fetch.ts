import { ResilienceConfigError } from '../classify/errors.js';
import { ApplicationServices, standaloneServices } from '../context/services.js';
import { isAbortSignal } from '../core/caller-signal.js';
import { checkModuleOptions } from '../pipeline/module-options.js';
import { Pipeline } from '../pipeline/pipeline.js';
import { Runtime } from '../pipeline/runtime.js';
import { Exchange } from './exchange.js';
import { checkFetchOptions, type FetchOptions } from './fetch.options.js';
import { OutgoingRequest } from './outgoing-request.js';
import { standardStack } from './standard-stack.js';

/** A client whose state is kept in `runtime`. `where` names it in configuration errors. */
export function fetchOn(runtime: Runtime, options: FetchOptions, where: string): typeof fetch {
  const { name, baseUrl, headers, declared } = checkFetchOptions(
    options,
    runtime.configuration,
    where,
  );
  if (runtime.pipelines.some(({ label }) => label === name)) {
    const problem =
      'a preset or another client has this name. Register a client once, ' +
      'and export ResilientHttpModule from that module.';
    throw new ResilienceConfigError(where, problem);
  }
  const pipeline = new Pipeline(runtime.services, { label: name, own: declared }, standardStack);
  runtime.add([pipeline]);
  const replacedFetch = globalThis.fetch;

  const send: typeof fetch = (input, init) => {
    if (Exchange.isSending(input)) return replacedFetch(input, init);
    const outgoing = new OutgoingRequest(input, init, baseUrl, headers);
    if (outgoing.signal && !isAbortSignal(outgoing.signal)) {
      throw new TypeError(`${name}: "signal" must be an AbortSignal.`);
    }
    if (outgoing.stripped.length > 0) {
      runtime.services.log.warnOnce(
        `${name} was given a URL outside its baseUrl, and left out these headers: ` +
          `${outgoing.stripped.join(', ')}. Use a client of its own for each origin.`,
        `${name} left its baseUrl`,
      );
    }
    // Looked up for each call, so that tracing and mocks that patch it later apply.
    return new Exchange(outgoing, globalThis.fetch).run(pipeline);
  };
  // Not `async`: the caller must get the very promise that a cancellation marks as handled.
  return (input, init) => {
    try {
      return send(input, init);
    } catch (error) {
      return Promise.reject(error);
    }
  };
}

/** A `fetch` with timeouts, retries and a breaker for each origin. Its state is its own. */
export function createFetch(options: FetchOptions = {}): typeof fetch {
  const runtime = new Runtime(
    checkModuleOptions(),
    new ApplicationServices(standaloneServices.log),
  );
  return fetchOn(runtime, options, 'createFetch');
}
