import {
  type Call,
  CIRCUIT,
  createHooks,
  type Next,
  proceed,
  type Step,
  unlessCancelled,
} from '../../contract/index.js';
import { watchForStalls } from '../../support/time/stalls.js';
import type { Breaker, Period, Probe } from './breaker.js';
import { FleetBreaker } from './fleet-breaker.js';
import { FAILED, SUCCEEDED, type Verdict } from './outcome-window.js';
import { judge, type RecordIf, slowness } from './verdict.js';

/** Lets calls through a breaker, and tells it how they ended. `recordIf` is the method's own. */
export function breakerGuard(
  recordIf: RecordIf,
): (breaker: Breaker, call: Call, next: Next) => Step {
  const count = (
    breaker: Breaker,
    call: Call,
    error: unknown,
    tell: (verdict: Verdict | undefined) => void,
  ): void => {
    const verdict = judge(breaker, call, error, recordIf);
    if ((verdict ?? SUCCEEDED) & FAILED) breaker.withFailure(error, tell.bind(null, verdict));
    else tell(verdict);
  };
  const watchStream = (call: Call, { owner, epoch }: Period, wasProbe: boolean): void => {
    // A stream that its caller has cut says nothing of the dependency.
    call.onStreamEnd((failure) => {
      if (!failure || call.cancellation) return;
      const verdict = judge(owner, call, failure.error, recordIf) ?? SUCCEEDED;
      if (!(verdict & FAILED)) return;
      owner.withFailure(failure.error, () => {
        owner.recordLateFailure(epoch, wasProbe, call.tick());
      });
    });
  };
  const closedHooks = createHooks<Period>({
    onSuccess(call, period) {
      const { owner, epoch } = period;
      owner.record(epoch, slowness(owner, call), call.now);
      if (call.committed) watchStream(call, period, false);
    },
    onFailure(call, { owner, epoch }, error) {
      count(owner, call, error, (verdict) => {
        if (verdict !== undefined) owner.record(epoch, verdict, call.now);
      });
    },
  });
  const probeHooks = createHooks<Probe>({
    onSuccess(call, probe) {
      probe.owner.finishProbe(probe, slowness(probe.owner, call));
      if (call.committed) watchStream(call, probe, true);
    },
    onFailure(call, probe, error) {
      count(probe.owner, call, error, (verdict) => {
        probe.owner.finishProbe(probe, verdict);
      });
    },
  });

  return function guard(breaker, call, next): Step {
    const fleet = breaker instanceof FleetBreaker ? breaker : undefined;
    fleet?.noteCall();
    if (!breaker.settings.observe) call.report(CIRCUIT, breaker);
    watchForStalls(call.now);
    if (breaker.phase === 'closed') {
      // A later attempt must not be timed from the start of the first.
      return (call.startedAt === undefined ? call : call.derive()).admit(
        closedHooks,
        breaker.period,
      );
    }
    if (call.get(breaker.probeKey)) return next(call);
    const probe = breaker.tryProbe(call.now);
    if (!probe) return breaker.refuse(call, next);

    const admission = call.with(breaker.probeKey, probe).admit(probeHooks, probe);
    // Only a probe ever waits for the fleet.
    const claim = fleet?.claim(probe);
    if (!fleet || !claim) return admission;
    return unlessCancelled(call, () => claim).then(
      (granted) => {
        const isCurrent = probe.epoch === breaker.epoch;
        if (granted && isCurrent) return proceed(admission, next);
        fleet.dropProbe(probe, granted);
        return isCurrent ? breaker.refuse(call, next) : proceed(guard(breaker, call, next), next);
      },
      (error: unknown) => {
        fleet.dropProbe(probe, true);
        throw error;
      },
    );
  };
}
