import type { IncomingMessage } from 'node:http';
import { pathToRegexp } from 'path-to-regexp';
import type { PriorityLevel } from '../../../context/shared-keys.js';
import { type AnyFunction, guarded } from '../../../util/objects.js';
import { classDeclaration, DECLARATION, type MethodDeclaration } from '../../declaration.js';
import { isHealthCheck } from '../../internals/method-traits.js';

/** Makes a handler critical without giving it a pipeline. */
export const CRITICAL = 'nestjs-ballast:critical';
const PROBE_PATH =
  /\/(health|healthz|healthcheck|live|livez|liveness|ready|readyz|readiness|startup)$/i;

export type Rank = PriorityLevel | 'exempt';

interface Route {
  readonly verb: string;
  readonly pattern: RegExp;
  readonly rank: Rank;
  readonly isStatic: boolean;
}

function rankOf(verb: string, path: string, handler: AnyFunction): Rank {
  const isProbe = verb === 'GET' && (PROBE_PATH.test(path) || isHealthCheck(handler));
  if (isProbe) return 'exempt';
  if (Reflect.hasMetadata(CRITICAL, handler)) return 'critical';
  const declared = Reflect.getMetadata(DECLARATION, handler) as MethodDeclaration | undefined;
  if (!declared) return 'normal';
  return declared.priority ?? classDeclaration(declared.holder.constructor)?.priority ?? 'normal';
}

/** Gives a request's priority before the framework has seen it. */
export class RoutePriorities {
  private readonly routes: Route[] = [];

  /** Express takes the first route that matches, and Fastify one without parameters before the others. */
  constructor(
    private readonly exempt: readonly string[],
    private readonly prefersStatic: boolean,
  ) {}

  add(verb: string, path: string, handler: AnyFunction): void {
    // Fastify's wildcards have no name, and its parameters may have a pattern or be optional.
    const portable = path
      .replace(/\*$/, '{*rest}')
      .replace(/(:\w+)\(.*?\)/g, '$1')
      .replace(/(\/:\w+)\?$/, '{$1}');
    const pattern = guarded(() => pathToRegexp(portable).regexp);
    if (!pattern) return;
    const route = {
      verb,
      pattern,
      rank: rankOf(verb, path, handler),
      isStatic: !/[:*]/.test(path),
    };
    if (this.prefersStatic && route.isStatic) this.routes.unshift(route);
    else this.routes.push(route);
  }

  of({ method, url = '' }: IncomingMessage): Rank {
    const [path = ''] = url.split('?', 1);
    if (this.exempt.some((it) => path === it || path.startsWith(it.endsWith('/') ? it : `${it}/`)))
      return 'exempt';
    const verbs = [method, method === 'HEAD' ? 'GET' : method, 'ALL'];
    return (
      this.routes.find(({ verb, pattern }) => verbs.includes(verb) && pattern.test(path))?.rank ??
      'normal'
    );
  }
}
