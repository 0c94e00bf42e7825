import { ResilienceConfigError } from '../core/errors.js';
import { classDeclaration, isOnlyDetached, type MethodDeclaration } from './declaration.js';
import { fallbackLink } from './fallback-link.js';
import { idempotentLink } from './idempotent-link.js';
import type { Method, Surroundings } from './method.js';
import { type FixedLinks, Pipeline } from './pipeline.js';
import { ResponseGuard } from './response-guard.js';

function checkSignature({ label, traits }: Method, own: MethodDeclaration): void {
  const { returns, transport } = traits;
  if (!own.wrapper) {
    const problem = 'it does nothing alone. Add @Timeout, or another policy, to the method.';
    throw new ResilienceConfigError(`@Signal on ${label}`, problem);
  }
  if (own.cancelOn && !transport) {
    const problem = 'it belongs on a route, resolver or gRPC method, whose client it speaks of.';
    throw new ResilienceConfigError(`@CancelOn on ${label}`, problem);
  }
  if (typeof returns === 'object' && !transport && !isOnlyDetached(own)) {
    throw new ResilienceConfigError(
      label,
      `it is declared to return ${returns.synchronous}, but a decorated method returns a promise. ` +
        'Make it async and declare a Promise, or return an Observable.',
    );
  }
  if (returns === 'observable' && own.stages.retry?.retryOnResult) {
    throw new ResilienceConfigError(
      `@Retry on ${label}`,
      'option "retryOnResult" cannot apply, as an Observable is not retried after its first ' +
        'value. Throw in the stream for a bad value, or return a promise.',
    );
  }
}

/** The pipeline of a decorated method, from its own decorators and its controller's. */
export function methodPipeline(
  method: Method,
  own: MethodDeclaration,
  surroundings: Surroundings,
): Pipeline {
  const { label, type, traits } = method;
  const { host } = surroundings;
  checkSignature(method, own);
  if (traits.isScheduledOnce) {
    host.log.warnOnce(
      `${label} carries the @Timeout of @nestjs/schedule, which runs it once after a delay. ` +
        'To limit how long it may take, import Timeout from nestjs-ballast.',
    );
  }

  const inherited = traits.transport && classDeclaration(type);
  const ownOrInherited = <Key extends 'fallbacks' | 'degrades'>(key: Key): MethodDeclaration[Key] =>
    (own[key].length > 0 || !inherited ? own : inherited)[key] as MethodDeclaration[Key];
  const alternatives = {
    // A class's stale fallback is for those of its routes that return a result.
    fallbacks: ownOrInherited('fallbacks').filter(
      (it) => own.fallbacks.includes(it) || !(traits.handlerSends && 'stale' in it.source),
    ),
    degrades: ownOrInherited('degrades'),
  };
  const idempotent = own.idempotent ?? inherited?.idempotent;
  const createLinks = (): FixedLinks => ({
    fallback: fallbackLink(alternatives, method, surroundings),
    response:
      traits.transport === 'http' ? { policy: new ResponseGuard(), describes: [] } : undefined,
    idempotent: idempotent && idempotentLink(idempotent, method, surroundings),
  });
  const links = createLinks();
  const rollsBack = links.idempotent?.describes[0]?.settings.transactional === true;
  const request = {
    label,
    own,
    inherited,
    unsafeWrite: rollsBack ? undefined : traits.write,
    hasIdempotent: idempotent !== undefined,
    handlerSends: traits.handlerSends,
  };
  return new Pipeline(host, request, traits.transport !== undefined, links, createLinks);
}
