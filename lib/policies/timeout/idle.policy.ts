import { ResilienceTimeoutError } from '../../classify/errors.js';
import {
  type Call,
  createHooks,
  type Fork,
  now,
  type Policy,
  withoutStack,
} from '../../contract/index.js';
import { isObject } from '../../util/objects.js';
import type { TimeoutEvent } from './countdown.js';

/** One attempt's stream. Its one timer looks back at the last item, so that an item sets no timer. */
class Silence {
  readonly fork: Fork;
  private readonly startedAt: number;
  private timer: NodeJS.Timeout;
  private itemAt: number | undefined;
  private isNoting = false;

  constructor(
    call: Call,
    private readonly limitMs: number,
    private readonly coversFirstItem: boolean,
    private readonly observes: boolean,
  ) {
    this.fork = call.fork();
    this.startedAt = call.now;
    this.timer = setTimeout(this.check, limitMs);
  }

  noteItem(): void {
    if (this.isNoting) return;
    this.isNoting = true;
    // The gap begins when the subscriber has dealt with the item.
    void Promise.resolve().then(() => {
      this.isNoting = false;
      this.itemAt = now();
    });
  }

  end(): void {
    clearTimeout(this.timer);
    this.fork.end();
  }

  private readonly check = (): void => {
    const { fork, limitMs, startedAt } = this;
    if (fork.cancellation) return;
    const latest = Math.max(this.itemAt ?? -Infinity, fork.askedAt ?? -Infinity);
    const hasBegun = latest >= startedAt;
    const isTimed = hasBegun || (this.coversFirstItem && fork.isStream);
    const leftMs = isTimed ? Math.max(latest, startedAt) + limitMs - now() : limitMs;
    if (leftMs > 0) {
      this.timer = setTimeout(this.check, Math.min(limitMs, Math.ceil(leftMs)));
      // A stream that nobody reads must not keep the process alive.
      if (latest === Infinity) this.timer.unref();
      return;
    }
    const reason = withoutStack(() => new ResilienceTimeoutError(fork.label, limitMs, true));
    fork.emit<TimeoutEvent>({
      type: 'timeout',
      policy: fork.label,
      kind: 'idle',
      timeoutMs: limitMs,
      ...(this.observes && { observed: true }),
    });
    if (!this.observes) fork.cancel({ reason, timeoutMs: limitMs });
  };
}

const hooks = createHooks<Silence>({
  onItem(_call, silence) {
    silence.noteItem();
  },
  onSuccess(call, _silence, result) {
    if (call.isStream || !isObject(result) || !(Symbol.asyncIterator in result)) return;
    const advice = 'Make it an async generator, and write `yield* await …`.';
    call.services.log.warnOnce(
      `${call.label} resolves with a stream, whose items no idle timeout can see. ${advice}`,
      `${call.label} idle`,
    );
  },
  onEnd(_call, silence) {
    silence.end();
  },
});

/** Cancels a stream whose next item is overdue. */
export function idleLimit(limitMs: number, coversFirstItem: boolean, observes: boolean): Policy {
  return {
    cooperative: true,
    intercept(call) {
      const silence = new Silence(call, limitMs, coversFirstItem, observes);
      return silence.fork.admit(hooks, silence);
    },
  };
}
