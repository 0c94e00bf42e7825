import { AsyncResource } from 'node:async_hooks';
import {
  finalize,
  isObservable,
  lastValueFrom,
  Observable,
  type Observer,
  of,
  tap,
  throwError,
} from 'rxjs';
import type { AutoAckSettings } from '../../../consumers/auto-ack.options.js';
import { DONE, type Outcome } from '../../../consumers/consume.js';
import { copyOf } from '../../../support/values/copy.js';
import { guarded, ignore } from '../../../util/objects.js';
import { autoAckIn } from '../handler-extras.js';

/** A handler as Nest's servers keep it, with its guards, pipes and filters. Those of one event form a list. */
export interface ServerHandler {
  (data: unknown, context: object): Promise<unknown>;
  readonly isEventHandler?: boolean;
  readonly extras?: object;
  readonly next?: ServerHandler;
}

/** What all of Nest's transport servers have. */
export interface Server {
  readonly transportId?: unknown;
  getHandlers(): Map<unknown, ServerHandler>;
  listen(callback: (error?: unknown) => void): unknown;
  close(): unknown;
  handleEvent(
    pattern: unknown,
    packet: unknown,
    context: object,
    ...rest: unknown[]
  ): Promise<unknown>;
}

/** One message, as it reaches a handler. */
export interface Arrival<Context> {
  readonly context: Context;
  readonly source: string;
  readonly autoAck: AutoAckSettings | undefined;
  /** Whether a caller waits for a reply. */
  readonly isRequest: boolean;
  readonly handle: () => Promise<Outcome>;
}

/** Gives the payload as it arrived, each time, whatever an earlier try has done to it. */
function pristine(data: unknown): () => unknown {
  const copy = (value: unknown): unknown => (guarded(() => copyOf(value)) ?? { value }).value;
  const kept = copy(data);
  const unused = [data];
  return () => (unused.length > 0 ? unused.pop() : copy(kept));
}

export function autoAckOf(handler: ServerHandler | undefined): AutoAckSettings | undefined {
  return handler && (autoAckIn(handler.extras) ?? autoAckOf(handler.next));
}

/** Runs `before` each time that the method is called. */
export function precede<T extends object>(
  target: T,
  method: keyof T,
  before: (...args: never[]) => unknown,
): void {
  const original = target[method] as (...args: never[]) => unknown;
  Reflect.set(target, method, (...args: never[]) => {
    before(...args);
    return original.apply(target, args);
  });
}

async function outcomeOf(result: () => Promise<unknown>): Promise<Outcome> {
  try {
    const value = await result();
    return {
      failed: false,
      value: isObservable(value) ? await lastValueFrom(value, { defaultValue: undefined }) : value,
    };
  } catch (error) {
    return { failed: true, error };
  }
}

/** A reply may be a stream, so it goes to Nest as it comes, while `consume` hears how it ends. */
function reply(
  call: () => Promise<unknown>,
  consume: (handle: () => Promise<Outcome>) => Promise<Outcome>,
): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const handle = async (): Promise<Outcome> => {
      const answer = call();
      const value = await answer.catch(ignore);
      if (!isObservable(value)) {
        resolve(answer);
        return outcomeOf(() => answer);
      }
      // The handler runs when Nest subscribes, which must happen in the message's context.
      const subscribe = AsyncResource.bind(
        (observer: Observer<unknown>, end: (outcome: Outcome) => void) => {
          const error = (error: unknown): void => {
            end({ failed: true, error });
          };
          return value
            .pipe(
              tap({ error }),
              finalize(() => {
                end(DONE);
              }),
            )
            .subscribe(observer);
        },
      );
      return new Promise((end) => {
        resolve(new Observable((subscriber) => subscribe(subscriber, end)));
      });
    };
    consume(handle).catch(reject);
  });
}

/** Puts `consume` around each handler, once Nest has registered them all. */
export function wrapHandlers<Context>(
  server: Server,
  consume: (arrival: Arrival<Context>) => Promise<Outcome>,
): void {
  const events = new WeakSet<object>();
  const wrapped = new WeakSet<ServerHandler>();
  precede(server, 'handleEvent', (_pattern: unknown, _packet: unknown, context: object) =>
    events.add(context),
  );

  const wrap = (pattern: unknown, handler: ServerHandler): ServerHandler => {
    const autoAck = autoAckOf(handler);
    const source = autoAck?.label ?? String(pattern);
    const wrapper = async (data: unknown, context: object): Promise<unknown> => {
      const payload = autoAck ? pristine(data) : (): unknown => data;
      const call = async (): Promise<unknown> => handler(payload(), context);
      const arrival = { context: context as Context, source, autoAck };
      if (!events.has(context))
        return reply(call, (handle) => consume({ ...arrival, isRequest: true, handle }));
      const last = await consume({ ...arrival, isRequest: false, handle: () => outcomeOf(call) });
      return last.failed ? throwError(() => last.error) : of(last.value);
    };
    wrapped.add(wrapper);
    return Object.assign(wrapper, handler);
  };
  precede(server, 'listen', () => {
    const handlers = server.getHandlers();
    for (const [pattern, handler] of handlers) {
      if (!wrapped.has(handler)) handlers.set(pattern, wrap(pattern, handler));
    }
  });
}
