import type { Observable } from 'rxjs';
import type { StaleSource } from '../../policies/fallback/fallback.options.js';
import type { AnyFunction, UserValue } from '../../util/objects.js';

// These types check a fallback against the method that it decorates. Where the compiler cannot see
// that method, as in `applyDecorators`, every source passes, and boot still checks the name.

/** What a method gives in the end, over up to four overloads. */
export type ResultOf<Method> = Method extends {
  (...args: never): infer A;
  (...args: never): infer B;
  (...args: never): infer C;
  (...args: never): infer D;
}
  ? Unwrapped<A | B | C | D>
  : unknown;

type Unwrapped<Returned> =
  Returned extends PromiseLike<infer Result>
    ? Result
    : Returned extends Observable<infer Result>
      ? Result
      : Returned extends AsyncIterable<infer Item>
        ? Returned extends { pipe: unknown }
          ? Returned
          : Streamed<Item>
        : Returned;

/** Marks the items of an `AsyncIterable`, which one of them or another iterable may stand in for. */
interface Streamed<Item> {
  readonly streamedItem: Item;
}

type Delivered<Result> = Result | PromiseLike<Result | Observable<Result>> | Observable<Result>;

/** What may stand in for `Result`. Anything may, if the method gives nothing to compare with. */
type FallbackResult<Result> =
  | Delivered<Result>
  | (Result extends Streamed<infer Item>
      ? Delivered<Item> | AsyncIterable<Item> | PromiseLike<AsyncIterable<Item>>
      : never)
  | (Result extends Observable<infer Emitted> ? Delivered<Emitted> : never)
  // eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- the method's own `void`
  | (void extends Result ? unknown : [Result] extends [never] ? unknown : never);

type FallbackFunction<Result> = (
  this: UserValue,
  error: UserValue,
  ...args: UserValue[]
) => FallbackResult<Result>;

/** Whether a function's first parameter is text or a number, and so was meant for an argument. */
type TakesNoError<Fallback> = Fallback extends (first: infer First, ...args: never) => unknown
  ? unknown extends First
    ? false
    : [First] extends [string | number | bigint]
      ? true
      : false
  : false;

type InlineSource<Result> =
  FallbackFunction<Result> | { value: FallbackResult<Result> } | StaleSource;

/** Where a named fallback is looked for. On a class there is no `Method`, and it is the instance. */
export type OwnerOf<Target, Method> = [Method] extends [never]
  ? Target extends { prototype: infer Instance }
    ? Instance
    : unknown
  : Target;

/** Unlike `keyof`, an index signature lets private and protected members be found. */
type Member<Owner, Name extends PropertyKey> = (Owner & Record<PropertyKey, null>)[Name];

/** For the editor to offer. */
type FittingNames<Owner, Result> = {
  [Name in keyof Owner]: Owner[Name] extends FallbackFunction<Result> ? Name : never;
}[keyof Owner];

/**
 * `Name`, or the complaint that the compiler shows in its place. The branches are wrapped so that
 * a check which a class's type parameter leaves undecided passes. An `Owner` that any function
 * would do for is one that the compiler could not see.
 */
type CheckedName<Name extends string | symbol, Owner, Result> = (AnyFunction extends Owner
  ? { is: Name }
  : Member<Owner, Name> extends FallbackFunction<Result>
    ? TakesNoError<Member<Owner, Name>> extends true
      ? { is: `${Name & string}() is given the error first, and then the arguments` }
      : { is: Name }
    : Member<Owner, Name> extends AnyFunction
      ? { is: `the result of ${Name & string}() does not fit this method` }
      : { is: `this class has no method ${Name & string}()` | FittingNames<Owner, Result> })['is'];

/** `Name` is all of `string | symbol` when the source is not a name. */
export type SourceFor<Name extends string | symbol, Owner, Result> = string extends Name
  ? Name | InlineSource<Result>
  : symbol extends Name
    ? Name
    : CheckedName<Name, Owner, Result>;
