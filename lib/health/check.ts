import { firstValueFrom, isObservable } from 'rxjs';
import { currentCall, detach } from '../context/current-call.js';
import { ApplicationServices } from '../context/services.js';
import { now } from '../core/clock.js';
import { chain } from '../core/chain.js';
import type { Log, Next } from '../core/contract.js';
import { execute } from '../pipeline/compose.js';
import { TimeoutPolicy } from '../pipeline/standalone.js';
import { explain, ThrottledLog } from '../support/logging/log.js';
import { ignore, isObject, isPlainObject } from '../util/objects.js';
import type { ProbeDeclaration } from './probe.decorator.js';

/** Terminus's indicators report a failure rather than throw it, and so does `() => isConnected`. */
function throwIfBad(result: unknown): void {
  if (result === false) throw new Error('it returned false');
  for (const [key, entry] of Object.entries(isPlainObject(result) ? result : {})) {
    if (!isObject(entry) || entry.status !== 'down') continue;
    throw new Error(typeof entry.message === 'string' ? entry.message : `${key} is down`);
  }
}

/** A check logs its own failure, so its timeout must not. */
class NoEventLog extends ThrottledLog {
  override about = ignore;
}
const site = {
  label: 'Probe',
  services: new ApplicationServices(new NoEventLog()),
  isHandler: false,
};

/** One `@Probe` method: bounded in time, shared by concurrent probes and cached. */
export class Check {
  private readonly bounded: Next;
  private result: Promise<boolean> | undefined;
  private freshUntil = 0;
  private failing = false;

  constructor(
    readonly probe: ProbeDeclaration,
    private readonly method: (signal: AbortSignal) => unknown,
    private readonly log: Log,
  ) {
    this.bounded = chain([new TimeoutPolicy(probe.timeout, { name: probe.name })]);
  }

  passes(): Promise<boolean> {
    if (this.result && now() < this.freshUntil) return this.result;
    this.freshUntil = Infinity;
    // The run is shared, so the request that happened to start it must not cancel it.
    return (this.result = detach(() => this.run()).finally(() => {
      this.freshUntil = now() + this.probe.cacheFor;
    }));
  }

  private async run(): Promise<boolean> {
    try {
      await execute(this.bounded, site, async () => {
        const result = await this.method(currentCall().signal);
        throwIfBad(
          isObservable(result) ? await firstValueFrom(result, { defaultValue: true }) : result,
        );
      });
      this.noteChange(false, 'passes again');
    } catch (error) {
      this.noteChange(true, `failed: ${explain(error)}`);
    }
    return !this.failing;
  }

  private noteChange(failing: boolean, text: string): void {
    if (failing === this.failing) return;
    this.failing = failing;
    this.log.stateChange(`Probe ${this.probe.name}`, failing ? 'warn' : 'log', text);
  }
}
