import { causeChain } from '../classify/cause-chain.js';
import { isUncertain, readError } from '../classify/classify.js';
import {
  cancelled,
  isResilienceError,
  marks,
  ResilienceTimeoutError,
  withoutStack,
} from '../classify/errors.js';
import { isHttpException, isTransientStatus } from '../classify/http-errors.js';
import { serverAdvice } from '../classify/server-advice.js';
import { PatientCall } from '../consumers/patient-call.js';
import { MethodInvocation } from '../context/method-invocation.js';
import { COPIES_INPUT, EXHAUSTED, READS_ONLY, UNSAFE_WRITES } from '../context/shared-keys.js';
import { isExhausted } from '../contract/repeating.js';
import { nodeOf } from '../core/call.js';
import type { Call, PolicyEvent } from '../core/contract.js';
import { scopes } from '../core/scope.js';
import type { Pipeline } from '../pipeline/pipeline.js';
import { guarded, isObject } from '../util/objects.js';
import { defaultIdleMs, withIdleLimit } from './idle-body.js';
import { type FetchInput, isIdempotentMethod, type OutgoingRequest } from './outgoing-request.js';
import { PassedDeadline } from './passed-deadline.js';
import { HttpResponseError, peekAtReason } from './response.error.js';
import { send } from './send.js';
import { Transfer } from './transfer.js';

const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS', 'QUERY'];

/** Whether a method may have thrown `error` for a failed request. A database's error is its own. */
function mayStandFor(failure: unknown, error: unknown): boolean {
  if (isHttpException(error) || readError(error) === undefined) return true;
  const chain = causeChain(error);
  // A client built on fetch reports a response by its status, and may unwrap a network error.
  return failure instanceof HttpResponseError
    ? chain.some((link) => hasStatus(link, failure.status))
    : causeChain(failure).some((link) => chain.includes(link));
}

function hasStatus(error: Record<PropertyKey, unknown>, status: number): boolean {
  const read = (): unknown[] => [
    error.status,
    error.statusCode,
    isObject(error.response) && error.response.status,
  ];
  return guarded(read)?.includes(status) ?? false;
}

/** A client without timeouts has no idle limit either. */
function limitSilence(
  response: Response,
  { description, label, services }: Pipeline,
  cut: (reason: unknown) => void,
): Response {
  const timeout = description.find(({ kind }) => kind.endsWith('Timeout'));
  if (!timeout) return response;
  const observed = timeout.settings.observe === true;
  const given = description.find(({ kind }) => kind === 'idleTimeout')?.settings.limit;
  const timeoutMs = (given as number | undefined) ?? defaultIdleMs(response);
  return withIdleLimit(response, timeoutMs, () => {
    services.emit({
      type: 'timeout',
      policy: label,
      method: label,
      kind: 'idle',
      timeoutMs,
      ...(observed && { observed }),
    } as PolicyEvent);
    if (!observed) cut(new ResilienceTimeoutError(label, timeoutMs, true));
  });
}

function urlOf(input: FetchInput): string {
  return input instanceof Request ? input.url : input.toString();
}

/** One call to a resilient fetch, with all of its attempts. */
export class Exchange {
  /** Counts retries, but not hedges. */
  round = 0;
  /** A write was redirected to an origin that does not get its key. */
  lostKey = false;
  /** The client's options say that every method is safe to repeat. */
  isDeclaredSafe = false;
  private readonly sentTo = new Set<string>();
  private readonly transfers = new Set<Transfer>();

  constructor(
    readonly outgoing: OutgoingRequest,
    private readonly nativeFetch: typeof fetch,
  ) {}

  /** Whether this is an attempt that came back, because a client was made the global fetch. */
  static isSending(input: FetchInput): boolean {
    const target = scopes.getStore()?.call?.target;
    return target instanceof Exchange && target.sentTo.has(urlOf(input));
  }

  run(pipeline: Pipeline): Promise<Response> {
    const { outgoing } = this;
    const isRead = SAFE_METHODS.includes(outgoing.request.method);
    const start = (call: Call): Promise<unknown> =>
      pipeline.run(call.with(COPIES_INPUT, true).with(READS_ONLY, isRead)).then(
        (response) => this.finish(response, pipeline),
        (error: unknown) => {
          this.reportFailure(call, error);
          if (error instanceof HttpResponseError) return this.finish(error.response, pipeline);
          this.finish(undefined, pipeline);
          if (!call.started && !patient) outgoing.cancelBody(error);
          if (isResilienceError(error)) marks.fromFetch.add(error);
          throw error;
        },
      );
    const work = (call: Call): Promise<Response> => this.attempt(call);
    const args = [outgoing.url, outgoing.request];
    const patient = PatientCall.below(pipeline);
    if (!patient) {
      const invocation = new MethodInvocation(pipeline, this, args);
      return invocation.start(start, work, outgoing.signal) as Promise<Response>;
    }
    const response = patient.start(this, args, start, work, outgoing.signal);
    response.catch((error: unknown) => {
      if (!patient.hasBegun) outgoing.cancelBody(error);
    });
    return response as Promise<Response>;
  }

  private finish(response: unknown, pipeline: Pipeline): unknown {
    let answer = response;
    for (const transfer of this.transfers) {
      if (transfer.response && transfer.response === response) {
        transfer.handOver(this.outgoing);
        answer = limitSilence(transfer.response, pipeline, transfer.cut);
      } else {
        transfer.discard();
      }
    }
    this.transfers.clear();
    return answer;
  }

  /** Until it is known to have done nothing, a write without a key holds back its callers' retries. */
  private async attempt(call: Call): Promise<Response> {
    const { request, hasIdempotencyKey } = this.outgoing;
    if (this.isDeclaredSafe || hasIdempotencyKey || isIdempotentMethod(request.method)) {
      return this.transfer(call);
    }
    call.report(UNSAFE_WRITES, 1);
    try {
      return await this.transfer(call);
    } catch (error) {
      if (!isUncertain(error)) call.report(UNSAFE_WRITES, -1);
      throw error;
    }
  }

  private async transfer(call: Call): Promise<Response> {
    // Not before now: had this attempt been refused, the last response would be the answer.
    for (const earlier of this.transfers) {
      if (earlier.round === this.round) continue;
      earlier.discard();
      this.transfers.delete(earlier);
    }
    const transfer = new Transfer(nodeOf(call).scope, this.round);
    this.transfers.add(transfer);

    const deadline = new PassedDeadline(call);
    const response = (transfer.response = await send(this.outgoing, {
      fetch: (input, init) => {
        this.sentTo.add(urlOf(input));
        return this.nativeFetch(input, init);
      },
      signal: transfer.signal,
      stamp: deadline.stamp,
      onLeave: (method) => {
        this.lostKey ||= !isIdempotentMethod(method);
      },
    }));
    if (response.status < 400 || response.status > 599) return response;
    const { origin } = this.outgoing.url;
    const isClients = deadline.explains(response);
    const data = await peekAtReason(response);
    const error = withoutStack(() => new HttpResponseError(response, origin, data));
    throw isClients ? cancelled(error) : error;
  }

  /** Keeps retries at one layer, although the retries around this call will not see this error. */
  private reportFailure(call: Call, failure: unknown): void {
    if (!isExhausted(call, failure)) {
      const isOutage = failure instanceof HttpResponseError && isTransientStatus(failure.status);
      if (!isOutage || !serverAdvice(failure).forbidden) return;
    }
    call.report(EXHAUSTED, [(error: unknown) => error === failure || mayStandFor(failure, error)]);
  }
}
