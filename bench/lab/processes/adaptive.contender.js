import { Priority, ResilienceService } from 'nestjs-ballast';
import { protect as protectPlainly } from './ballast.contender.js';

/** Ours, for bench/adaptive: `/?critical` is a critical call, and it tells what it has learnt. */
export function protect(callDependency, limits) {
  const { Client, imports } = protectPlainly(callDependency, limits);
  class PrioritisingClient extends Client {
    call({ req }) {
      return req.url.endsWith('?critical') ? this.critical() : super.call();
    }

    async critical() {
      return super.call();
    }
  }
  const { prototype } = PrioritisingClient;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'critical');
  Object.defineProperty(prototype, 'critical', Priority('critical')(prototype, 'critical', plain));

  const inspect = (app) => () => {
    const { bulkheads, methods } = app.get(ResilienceService).snapshot();
    const links = methods.flatMap(({ pipeline }) => pipeline);
    const timeout = links.find(({ kind }) => kind === 'attemptTimeout');
    return { limit: bulkheads[0]?.limit, timeoutMs: timeout?.settings.currentMs };
  };
  return { Client: PrioritisingClient, imports, inspect };
}
