import { AsyncResource } from 'node:async_hooks';
import { Observable, type Observer, type Subscription } from 'rxjs';
import { ignore, isObject } from '../util/objects.js';
import { now } from './clock.js';

type Method = 'next' | 'return' | 'throw';
type Result = IteratorResult<unknown, unknown>;

interface Request {
  readonly promise: Promise<Result>;
  readonly resolve: (result: Result) => void;
  readonly reject: (error: unknown) => void;
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return isObject(value) && Symbol.asyncIterator in value;
}

/**
 * Joins an async iterator to the stream adapter. An attempt's iterable becomes an Observable that
 * makes each item only when it is asked for, and the call's Observable becomes an iterator again.
 */
export class Reader implements Observer<unknown> {
  /** When an item was last asked for; `Infinity` while the producer waits for the reader. */
  askedAt: number | undefined;
  /** What the generator returned. */
  returned: unknown;
  items = 0;
  isDone = false;
  private subscription: Subscription | undefined;
  private request: Request | undefined;
  /** Set while the chosen attempt is suspended at a `yield`. */
  private resume: ((method: Method, argument: unknown) => void) | undefined;
  private cancelProducer: (() => void) | undefined;
  /** What came unasked, as from a replay or an Observable, and how that ended. */
  private readonly buffer = new Map<number, unknown>();
  private ending: { readonly failed: boolean; readonly error?: unknown } | undefined;

  /** `open` starts the call. */
  constructor(private readonly open: (reader: Reader) => Subscription) {}

  /** The item that has been asked for, if one has. */
  get pending(): Promise<unknown> | undefined {
    return this.request?.promise;
  }

  /** Starts the call before anything is asked of it. */
  start(): void {
    this.subscription ??= this.open(this);
  }

  /** Does what the same method of a generator does, except that leaving does not wait for an item. */
  ask(method: Method, argument: unknown): Promise<Result> {
    const { request, resume } = this;
    if (request && method === 'next') {
      const again = (): Promise<Result> => this.ask(method, argument);
      return request.promise.then(again, again);
    }
    if (method !== 'next' && (!resume || this.buffer.size > 0)) {
      this.leave();
      return method === 'throw' ? Promise.reject(argument) : Promise.resolve(argument).then(ended);
    }
    if (this.buffer.size > 0) return Promise.resolve(this.takeBuffered());
    if (this.isDone) return Promise.resolve(ended(undefined));

    const { promise } = (this.request = newRequest());
    this.resume = undefined;
    if (this.ending) this.settle();
    else if (resume) resume(method, argument);
    else this.start();
    return promise;
  }

  next(value: unknown): void {
    const { request } = this;
    this.request = undefined;
    if (request) request.resolve({ done: false, value });
    else this.buffer.set(this.items, value);
    this.items++;
  }

  error(error: unknown): void {
    this.ending = { failed: true, error };
    this.settle();
  }

  complete(): void {
    this.ending = { failed: false };
    this.settle();
  }

  /** One attempt's iterable. `cancel` aborts that attempt's signal. */
  pull(iterable: AsyncIterable<unknown>, cancel: () => void): Observable<unknown> {
    return new Observable((subscriber) => {
      const iterator = iterable[Symbol.asyncIterator]();
      // A generator goes on in the context of whoever resumes it, which must be its own call's.
      const context = new AsyncResource('nestjs-ballast');
      let isFinished = false;
      const send = (method: Method, argument?: unknown): Promise<Result> =>
        context.runInAsyncScope(sendTo, undefined, iterator, method, argument);

      const step = (method: Method, argument?: unknown): void => {
        const isLeaving = method !== 'next';
        const onResult = ({ done, value }: Result): void => {
          isFinished = done === true;
          if (subscriber.closed) return;
          if (!done) {
            onItem(value);
            return;
          }
          this.returned = value;
          // A stream that was left has not completed, so nothing may keep it as whole.
          if (isLeaving) this.leftWith({ failed: false });
          else subscriber.complete();
        };
        const onError = (error: unknown): void => {
          isFinished = true;
          if (isLeaving) this.leftWith({ failed: true, error });
          else subscriber.error(error);
        };
        send(method, argument).then(onResult, onError);
      };
      const resume = (method: Method, argument: unknown): void => {
        this.askedAt = now();
        step(method, argument);
      };
      const onItem = (value: unknown): void => {
        const { items } = this;
        subscriber.next(value);
        // Of attempts that run side by side, only the chosen one gets through.
        if (this.items === items || subscriber.closed) return;
        this.resume = resume;
        this.cancelProducer = cancel;
        this.askedAt = Infinity;
      };

      step('next');
      return () => {
        if (this.resume === resume) this.resume = undefined;
        if (!isFinished) send('return').catch(ignore);
      };
    });
  }

  private leave(): void {
    const { request } = this;
    this.isDone = true;
    this.request = undefined;
    this.buffer.clear();
    // A producer that is at work stops only by its signal.
    if (request) this.cancelProducer?.();
    this.subscription?.unsubscribe();
    request?.resolve(ended(undefined));
  }

  private leftWith(ending: Reader['ending']): void {
    this.ending = ending;
    this.subscription?.unsubscribe();
    this.settle();
  }

  private settle(): void {
    const { request, ending } = this;
    if (!request) return;
    this.request = undefined;
    this.isDone = true;
    if (ending?.failed) request.reject(ending.error);
    else request.resolve(ended(this.returned));
  }

  private takeBuffered(): Result {
    const place = this.items - this.buffer.size;
    const value = this.buffer.get(place);
    this.buffer.delete(place);
    return { done: false, value };
  }
}

function ended(value: unknown): Result {
  return { done: true, value };
}

function newRequest(): Request {
  let resolve: Request['resolve'] = ignore;
  let reject: Request['reject'] = ignore;
  const promise = new Promise<Result>((onResult, onError) => {
    resolve = onResult;
    reject = onError;
  });
  return { promise, resolve, reject };
}

/** An iterator that is no generator may have only `next`. */
function sendTo(
  iterator: AsyncIterator<unknown, unknown, unknown>,
  method: Method,
  argument: unknown,
): Promise<Result> {
  try {
    const answer = iterator[method]?.(argument);
    if (answer ?? method !== 'throw') return Promise.resolve(answer ?? ended(argument));
    return Promise.resolve(iterator.return?.()).then(() => Promise.reject(argument));
  } catch (error) {
    return Promise.reject(error);
  }
}
