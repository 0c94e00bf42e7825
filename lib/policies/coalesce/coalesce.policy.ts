import {
  audienceOf,
  type AudienceRules,
  type Call,
  type Identity,
  openTransaction,
  named,
  type Next,
  type Policy,
  type PolicyEvent,
  type State,
} from '../../contract/index.js';
import type { CoalesceSettings } from './coalesce.options.js';
import { SharedRun } from './shared-run.js';

export interface CoalesceEvent extends PolicyEvent {
  readonly type: 'coalesced';
}

/** The runs that are under way, of all the methods that share one name. */
export class SharedRuns implements State<CoalesceSettings> {
  readonly all = new Set<SharedRun>();
  /** Those that a new call may join. */
  readonly open = new Map<string, SharedRun>();

  constructor(readonly identity: Identity) {}

  get idle(): boolean {
    return this.all.size === 0;
  }

  get waiting(): number {
    return [...this.all].reduce((sum, { waiters }) => sum + waiters.size, 0);
  }

  configure(): void {
    // Its limits are each method's own.
  }
}

/** Lets concurrent calls with one key share one run of what is inside it. */
export class Coalescer implements Policy {
  readonly cooperative = true;

  constructor(
    private readonly settings: CoalesceSettings,
    private readonly rules: AudienceRules,
    private readonly runs: SharedRuns,
  ) {}

  intercept(call: Call, next: Next): Promise<unknown> {
    call.throwIfCancelled();
    const { all, open, identity } = this.runs;
    const key = this.keyOf(call);
    const known = key === undefined ? undefined : open.get(key);
    if (key === undefined || known?.waitsFor(call)) return next(call);
    if (known?.hasRoom(this.settings.maxWaiters)) {
      const outcome = this.outcomeOf(known, call, next);
      call.emit<CoalesceEvent>({ type: 'coalesced', ...named(identity) });
      return outcome;
    }
    if (all.size >= this.settings.maxKeys) return next(call);

    const run = new SharedRun(call, () => {
      all.delete(run);
      if (open.get(key) === run) open.delete(key);
    });
    all.add(run);
    open.set(key, run);
    const outcome = this.outcomeOf(run, call, next);
    run.start(next);
    return outcome;
  }

  private async outcomeOf(run: SharedRun, call: Call, next: Next): Promise<unknown> {
    const answer = await run.wait(call);
    if (answer.kind === 'value') return answer.outcome;
    if (answer.kind === 'error') return call.reject(answer.outcome as Error);
    return answer.kind === 'alone' ? next(call) : this.intercept(call, next);
  }

  /** Nothing for a call that must run by itself. */
  private keyOf(call: Call): string | undefined {
    // What it reads is not yet anybody else's to see.
    if (openTransaction()) return undefined;
    try {
      const audience = audienceOf(call, this.rules);
      return audience && `${audience} ${call.label}`;
    } catch (error) {
      call.services.log.fault(
        `The key of @Coalesce on ${call.label} failed, so it runs by itself`,
        error,
      );
      return undefined;
    }
  }
}
