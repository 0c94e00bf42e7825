import { from, isObservable, of, Subscription } from 'rxjs';
import { abortError } from '../../classify/errors.js';
import { invocationOf } from '../../context/context-scope.js';
import { generatorOf } from '../../context/iteration.js';
import type { Call, Work } from '../../core/contract.js';
import { isAsyncIterable, Reader } from '../../core/reader.js';
import { Stream } from '../../core/stream.js';
import { ignore, isObject } from '../../util/objects.js';
import { attach } from './iterable-call.js';

const ITERATOR_MEMBERS = new Set(['constructor', 'next', 'return', 'throw']);

/** Whether a generator can stand in for it, as it cannot for a cursor or an SDK's stream. */
function isPlain(iterable: object): boolean {
  for (let at: unknown = iterable; isObject(at); at = Object.getPrototypeOf(at)) {
    if (Object.getPrototypeOf(at) === null && Object.hasOwn(at, 'hasOwnProperty')) break;
    if (Object.getOwnPropertyNames(at).some((name) => !ITERATOR_MEMBERS.has(name))) return false;
  }
  return true;
}

/** What the calls of one method have shown. */
export interface Returns {
  mayIterate: boolean | undefined;
}

/**
 * A call of a method that may return a promise or an `AsyncIterable`, which the compiler's metadata
 * does not tell apart. It starts at once, and its caller can use it as either.
 */
export class UntypedCall {
  private leaving: AbortController | undefined;
  private reading: { readonly reader: Reader; readonly subscription: Subscription } | undefined;
  private stream: Stream | undefined;
  private iterable: AsyncIterable<unknown> | undefined;
  private isKnown = false;
  private isStream = false;
  private promise: Promise<unknown> | undefined;

  constructor(private readonly returns: Returns) {}

  private get ends(): NonNullable<UntypedCall['reading']> {
    if (this.reading) return this.reading;
    const subscription = new Subscription();
    return (this.reading = { subscription, reader: new Reader(() => subscription) });
  }

  /** A method that has only ever returned promises is spared the cost of a signal. */
  signalBeside(given: AbortSignal | undefined): AbortSignal | undefined {
    if (this.returns.mayIterate === false) return given;
    const { signal } = (this.leaving ??= new AbortController());
    return given ? AbortSignal.any([given, signal]) : signal;
  }

  watch(work: Work): Work {
    return (call) => {
      const result = work(call);
      this.isKnown = true;
      if (!(result instanceof Promise) && isAsyncIterable(result) && !('then' in result))
        this.onIterable(result, call);
      this.returns.mayIterate ??= false;
      return result;
    };
  }

  result(promise: Promise<unknown>): unknown {
    const { iterable } = this;
    if (iterable && !this.stream) {
      promise.catch(ignore);
      return iterable;
    }
    if (iterable) {
      this.becomeStream(promise);
      const passes = [generatorOf(this.ends.reader)];
      if ('next' in iterable) return passes[0];
      return { [Symbol.asyncIterator]: () => passes.pop() ?? iterable[Symbol.asyncIterator]() };
    }
    this.promise = promise;
    return this.isKnown || this.returns.mayIterate === false ? promise : this.asEither(promise);
  }

  private onIterable(iterable: AsyncIterable<unknown>, call: Call): void {
    this.iterable = iterable;
    // A caller that is already reading has no use for its other members.
    if (this.stream || !(this.isStream || isPlain(iterable))) return;
    this.returns.mayIterate = true;
    const { reader, subscription } = this.ends;
    const invocation = invocationOf(call);
    this.stream = invocation.stream = new Stream(reader);
    attach(invocation, reader, subscription);
    this.stream.onClose(() => {
      subscription.unsubscribe();
    });
    if (this.promise) this.becomeStream(this.promise);
  }

  /** For a method that has not run yet, as when the call is queued or refused. */
  private asEither(promise: Promise<unknown>): Promise<unknown> {
    const generator = generatorOf(this.ends.reader);
    const asking = (method: 'next' | 'return' | 'throw'): PropertyDescriptor => ({
      value: (argument?: unknown) => {
        this.becomeStream(promise);
        return generator[method](argument);
      },
    });
    return Object.defineProperties(promise, {
      next: asking('next'),
      return: asking('return'),
      throw: asking('throw'),
      [Symbol.asyncIterator]: { value: () => promise },
    });
  }

  private becomeStream(promise: Promise<unknown>): void {
    if (this.isStream) return;
    this.isStream = true;
    const { reader, subscription } = this.ends;
    subscription.add(() => {
      if (!this.stream?.flowing) this.leaving?.abort(abortError('Unsubscribed'));
      this.stream?.close();
    });
    reader.start();
    promise.then(
      (result) => {
        // A policy has answered in the method's place.
        if (!this.stream?.flowing)
          (isObservable(result) || isAsyncIterable(result) ? from(result) : of(result)).subscribe(
            reader,
          );
      },
      (error: unknown) => {
        reader.error(error);
        subscription.unsubscribe();
      },
    );
  }
}
