import { HttpException } from '@nestjs/common';
import { isTransientStatus } from '../../classify/http-errors.js';
import {
  ANSWERED_BY,
  backgroundTimer,
  type Call,
  type Outbound,
  type ResponseHead,
  type ResponseListener,
  routeOf,
} from '../../contract/index.js';
import { ignore } from '../../util/objects.js';
import type { ExclusiveRuns } from './exclusive-runs.js';
import type { HeldClaim } from './held-claim.js';
import type { RecordSerializer } from './record-serializer.js';
import type { Recordable, Result } from './record.js';

const unreadable = (reason: string): Recordable => ({ kind: 'unreadable', reason });

function labelsIn({ headers }: ResponseHead): ResponseHead['headers'] {
  return headers['x-degraded'] ? { 'x-degraded': headers['x-degraded'] } : {};
}

function changesBetween(before: ResponseHead, after: ResponseHead): Partial<ResponseHead> {
  const changed = Object.entries(after.headers).filter(
    ([name, value]) => name !== 'x-degraded' && String(value) !== String(before.headers[name]),
  );
  return {
    status: after.status === before.status ? undefined : after.status,
    headers: Object.fromEntries(changed),
  };
}

/** What becomes of a claim once its runs are over: a record, a free key or an unknown outcome. */
export class Settlement {
  constructor(
    protected readonly held: HeldClaim,
    protected readonly runs: ExclusiveRuns,
    protected readonly records: RecordSerializer,
  ) {}

  /** Adds what a replay of the method's result will need. */
  annotate(result: Result): Result {
    return result;
  }

  /** `outcome` is about to go to the caller, who should first wait for the promise, if any. */
  conclude(_outcome: Result): Promise<void> | undefined {
    const { running, transactions } = this.runs;
    // A run that outlives its caller keeps the claim, and its result still counts.
    if (running) void running.then(() => this.settle());
    // The caller has waited for this store once already.
    else if (transactions?.unavailable) void this.settle();
    else return this.settle();
    return undefined;
  }

  protected async settle(): Promise<void> {
    const { held, records } = this;
    const { last, inDoubt, transactions, isBarred } = this.runs;
    if (transactions?.committed) {
      if (!held.parkedIn) held.end();
    }
    // A commit may be in doubt, and its record must not be written over.
    else if (transactions && held.lost) await held.free(false);
    else if (last && this.isKept(last))
      await held.save(records.write(this.recordable(last)), last.kind !== 'error');
    else if (isBarred)
      await held.save(records.write(unreadable('it was refused a downstream key')));
    else await held.free(inDoubt);
  }

  protected isKept({ kind, content }: Result): boolean {
    return kind !== 'error' || this.records.isFinal(content);
  }

  protected recordable(result: Result): Recordable {
    return result;
  }
}

/** On a route the record is the response, if the method's outcome is what made that response. */
export class RouteSettlement extends Settlement {
  /** The outcome that is on its way to becoming a response. */
  private awaited: Result | undefined;
  private stopAwaiting = ignore;
  /** The head of the response, once that has been made. */
  private sent: ResponseHead | undefined;
  private recorded = false;
  /** The head as it stood, once the response is to be a timeout's, a fallback's or a failure's. */
  private disowned: ResponseHead | undefined;
  /** What the route answers with, unless its handler says otherwise. */
  private readonly usualStatus: number;
  /** A failure that the handler answered with, instead of throwing it. */
  private failure: HttpException | undefined;

  constructor(
    held: HeldClaim,
    runs: ExclusiveRuns,
    records: RecordSerializer,
    private readonly call: Call,
    private readonly outbound: Outbound,
    private readonly handlerSends: boolean,
  ) {
    super(held, runs, records);
    this.usualStatus = outbound.head().status;
    outbound.capture(this.onResponse);
  }

  override annotate(result: Result): Result {
    const { sent, disowned } = this;
    const current = this.outbound.head();
    if (!sent && !disowned) return { ...result, head: current };

    // The response is another's by now. The handler's is what it had set, and has tried to set since.
    const before = disowned ?? { status: this.usualStatus, headers: labelsIn(current) };
    const since = sent ? changesBetween(sent, current) : undefined;
    const dropped = routeOf(this.call)?.writer?.dropped;
    const status = dropped?.status ?? since?.status ?? before.status;
    const headers = { ...before.headers, ...since?.headers, ...dropped?.headers };
    return { ...result, head: { status, headers } };
  }

  override conclude(outcome: Result): Promise<void> | undefined {
    const { runs, held } = this;
    const isMethods = !runs.running && runs.last && Object.is(runs.last.content, outcome.content);
    const inDoubt = runs.transactions && !runs.transactions.committed && held.lost;
    if (this.sent || !isMethods || inDoubt || !this.isKept(outcome)) {
      this.disowned = this.sent
        ? { status: this.usualStatus, headers: labelsIn(this.sent) }
        : this.outbound.head();
      return super.conclude(outcome);
    }

    this.awaited = runs.last;
    // The response may never come. If it comes after all, it replaces this record.
    const giveUp = (): void => {
      this.stopAwaiting();
      void this.settle();
    };
    const timer = backgroundTimer(held.claim.leaseMs, giveUp);
    const stopListening = this.call.services.stop.add(giveUp);
    this.stopAwaiting = () => {
      clearTimeout(timer);
      stopListening();
    };
    return undefined;
  }

  protected override async settle(): Promise<void> {
    if (this.recorded) return;
    const { failure, runs } = this;
    if (!failure) return super.settle();
    const mayHaveActed = runs.inDoubt || runs.effects.inDoubt;
    await this.held.free(mayHaveActed || this.records.isUnknown(failure));
  }

  protected override recordable(result: Result): Recordable {
    return this.handlerSends && result.kind !== 'error'
      ? unreadable('its handler takes @Res() and did not respond in time')
      : result;
  }

  private readonly onResponse: ResponseListener = ({ body, ...head }) => {
    this.sent = head;
    this.stopAwaiting();
    if (this.disowned) return undefined;
    if (!this.isAnswer(head)) return this.awaited && this.settle();
    this.recorded = true;
    const response: Recordable = body
      ? { kind: 'response', ...head, body }
      : unreadable('its response is a stream');
    return this.held.save(this.records.write(response));
  };

  /** Whether a response is the operation's answer, and not that of something around the method. */
  private isAnswer({ status }: ResponseHead): boolean {
    const { awaited, runs, call } = this;
    if (call.reported(ANSWERED_BY) === 'fallback' || (runs.transactions && !awaited)) return false;
    const isOwn = !!awaited || this.handlerSends || runs.isInside();
    const isRefusal = status >= 400 && !this.records.keepsRefusals && awaited?.kind !== 'error';
    if (!isTransientStatus(status) && !isRefusal) return isOwn;
    if (awaited?.kind === 'error') {
      return call.services.recognise(awaited.content) !== 'permanent';
    }
    // An interceptor that failed, or gave up waiting, says nothing of the work.
    const isSent = this.handlerSends && !isTransientStatus(status);
    if (awaited?.head?.status !== status && !runs.isInside() && !isSent) return false;

    const failure = new HttpException('The route answered with a failure', status);
    if (runs.transactions || this.records.isFinal(failure)) return true;
    this.failure = failure;
    return false;
  }
}
