import { describe, expect, it } from '@jest/globals';
import { compile } from '../support/compile.js';

const PRELUDE = `
  import { applyDecorators, Controller, Get } from '@nestjs/common';
  import { EMPTY, Observable, of } from 'rxjs';
  import { Fallback, Retry } from 'nestjs-ballast';
  interface Receipt { status: 'paid' | 'pending'; lines?: string[] }
  declare const receipt: Receipt;
  declare function call(): never;
`;
const CHARGE = 'async charge(id: string): Promise<Receipt> { call() }';
const WATCH = 'watch(): Observable<Receipt> { call() }';
const ROUTE = '@Get() list(): string[] { call() }';

const inClass = (members: string) => `${PRELUDE} class Service { ${members} }`;
const onCharge = (source: string, rest = '') => inClass(`@Fallback(${source}) ${CHARGE} ${rest}`);
const onWatch = (source: string, rest = '') => inClass(`@Fallback(${source}) ${WATCH} ${rest}`);

const onAnswer = (source: string, rest = '') =>
  inClass(`@Fallback(${source}) async *answer(): AsyncGenerator<string> { call() } ${rest}`);

const ACCEPTED = Object.entries({
  'a generator for a generator': onAnswer(`'other'`, `async *other() { yield 'a' }`),
  'one item for a generator': onAnswer(`{ value: 'Sorry' }`),
  'a public method': onCharge(
    `'later'`,
    'async later(error: unknown, id: string) { return receipt }',
  ),
  'a private method': onCharge(`'later'`, 'private later() { return receipt }'),
  'a protected method': onCharge(`'later'`, 'protected later() { return receipt }'),
  'a method that only throws': onCharge(`'later'`, 'later(error: unknown): never { throw error }'),
  'a method that returns any': onCharge(`'later'`, 'later(): any {}'),
  'inherited and abstract methods': `${PRELUDE}
    class Base { protected later() { return receipt } private last() { return receipt } }
    abstract class Service extends Base {
      @Fallback('later') @Fallback('own') @Fallback('last') ${CHARGE}
      protected abstract own(): Promise<Receipt>;
    }`,
  'a method named by a symbol': `${PRELUDE} const later = Symbol();
    class Service { @Fallback(later) ${CHARGE} [later]() { return receipt } }`,
  'a name that is only known to be a string': `${PRELUDE} declare const name: string;
    class Service { @Fallback(name) ${CHARGE} }`,
  'static methods': inClass(
    `@Fallback('later') static ${CHARGE} private static later() { return receipt }`,
  ),
  'a literal value': onCharge(`{ value: { status: 'pending', lines: [] } }`),
  'a function that returns a literal': onCharge(`() => ({ status: 'pending' })`),
  'an async function': onCharge(
    `async (error, id) => ({ status: 'pending', lines: [error.message, id] })`,
  ),
  'a promise of a literal': onCharge(`() => Promise.resolve({ status: 'pending' })`),
  'a function that rejects': onCharge(`(error: Error) => Promise.reject(error)`),
  'a function that throws': onCharge(`(error) => { throw error }`),
  'a function that uses this': onCharge(
    `function () { return this.last }`,
    'private last = receipt;',
  ),
  'a stale source': onCharge(`{ stale: '1h', key: (id) => id }, { label: 'old' }`),
  'undefined, where the method may return it': inClass(
    `@Fallback({ value: undefined }) async find(): Promise<Receipt | undefined> { call() }`,
  ),
  'a boolean': inClass(`@Fallback({ value: false }) async has(): Promise<boolean> { call() }`),
  'any result for a method that has none': inClass(`
    @Fallback('enqueue') @Fallback(() => 1) @Fallback({ value: undefined })
    async send(): Promise<void> {}
    async enqueue() { return { job: 1 } }`),
  'an inferred result': inClass(`@Fallback({ value: 0 }) async count() { return Math.random() }`),
  'an Observable for an Observable': onWatch(`() => of({ status: 'pending' })`),
  'an empty Observable': onWatch(`() => EMPTY`),
  'a value for an Observable': onWatch(`{ value: { status: 'pending' } }`),
  'a promise for an Observable': onWatch(`'later'`, 'async later() { return receipt }'),
  'a synchronous route': inClass(`@Fallback({ value: [] }) ${ROUTE}`),
  'a route that promises an Observable': inClass(
    `@Fallback({ value: [] }) @Get() async list(): Promise<Observable<string[]>> { call() }`,
  ),
  'a controller class': `${PRELUDE}
    @Controller() @Fallback('sorry') @Fallback({ value: 1 }) @Fallback(() => 2)
    class Shop { constructor(readonly id: string) {} ${ROUTE} private sorry() { return 'sorry' } }`,
  applyDecorators: `${PRELUDE}
    const Safe = (name: string) => applyDecorators(Retry(), Fallback(name), Fallback('later'), Fallback({ value: 1 }));
    @Safe('later') class Shop { @Safe('later') ${CHARGE} }`,
  "a decorator of the user's own": `${PRELUDE}
    const onMethods = (): MethodDecorator => Fallback('later');
    const onClasses = (): ClassDecorator => Fallback('later');
    const withValue = (): MethodDecorator => Fallback({ value: 1 });
    const Or = <T>(value: T) => Fallback({ value });
    const Named = <Name extends string>(name: Name) => Fallback(name);
    const kept = Fallback('later');
    @onClasses() class Shop { @onMethods() @withValue() @Or(receipt) @Named('later') @kept ${CHARGE} }`,
  'a generic class': `${PRELUDE}
    class Repository<T extends Receipt> {
      @Fallback('cached') @Fallback('guess') @Fallback(() => call()) async one(): Promise<T> { call() }
      @Fallback({ value: [] }) async all(): Promise<T[]> { call() }
      @Fallback({ value: undefined }) async find(): Promise<T | undefined> { call() }
      @Fallback('guess') async asReceipt(): Promise<Receipt> { call() }
      @Fallback('guess') @Fallback(function () { return this.guess() }) @Get() route(): T { call() }
      @Fallback('guess') watch(): Observable<T> { call() }
      private async cached(): Promise<T> { call() }
      protected guess(): T { call() }
    }`,
  'a generic method': inClass(`
    @Fallback('cached') @Fallback({ value: undefined }) @Fallback((_error, _key: string, or: number) => or)
    async get<T>(key: string, or: T): Promise<T | undefined> { call() }
    async cached<T>(error: unknown, key: string, or: T): Promise<T> { return or }`),
  'a mixin': `${PRELUDE}
    function Paying<Base extends new (...args: any[]) => { later(): Receipt }>(base: Base) {
      class Mixed extends base { @Fallback('later') @Fallback('own') ${CHARGE} own() { return receipt } }
      return Mixed;
    }`,
  overloads: inClass(`
    read(id: string): Promise<Receipt>;
    read(ids: string[]): Promise<Receipt[]>;
    @Fallback({ value: receipt }) @Fallback((_error, id: string | string[]) => (Array.isArray(id) ? [] : receipt))
    async read(id: unknown): Promise<unknown> { call() }`),
});

const MISSING = /this class has no method latr\(\)/;
const UNFIT = /the result of later\(\) does not fit this method/;

const REFUSED = Object.entries<[string, RegExp]>({
  'a misspelt name': [onCharge(`'latr'`, 'later() { return receipt }'), MISSING],
  'a method that takes an id in the place of the error': [
    onCharge(`'later'`, 'later(id: string) { return receipt }'),
    /is given the error first/,
  ],
  'a name that is not a method': [onCharge(`'latr'`, 'latr = receipt;'), MISSING],
  'a static method for an instance': [
    onCharge(`'latr'`, 'static latr() { return receipt }'),
    MISSING,
  ],
  'a misspelt name on a controller class': [
    `${PRELUDE} @Controller() @Fallback('latr') class Shop { ${ROUTE} later() {} }`,
    MISSING,
  ],
  'a misspelt name in a generic class': [
    `${PRELUDE} class Repository<T> { @Fallback('latr') async one(): Promise<T> { call() } }`,
    MISSING,
  ],
  'a public method of another type': [onCharge(`'later'`, 'async later() { return 1 }'), UNFIT],
  'a private method of another type': [onCharge(`'later'`, 'private later() { return 1 }'), UNFIT],
  'a method that forgets to return': [onCharge(`'later'`, 'protected async later() {}'), UNFIT],
  'a method that may return nothing': [
    onCharge(`'later'`, 'later(): Receipt | undefined { call() }'),
    UNFIT,
  ],
  'a value of another type': [onCharge(`{ value: 1 }`), /'number' is not assignable.*Receipt/],
  'a misspelt literal': [onCharge(`{ value: { status: 'pendng' } }`), /"pendng"/],
  'null for a method that never returns it': [
    onCharge(`{ value: null }`),
    /'null' is not assignable/,
  ],
  'a function of another type': [onCharge(`async () => 1`), /Promise<number>/],
  'an Observable of another type': [onWatch(`() => of(1)`), /Observable<number>/],
  'a value of another type on a route': [
    inClass(`@Fallback({ value: [1] }) ${ROUTE}`),
    /'number'.*'string'/,
  ],
  'a value of another type in a generic class': [
    `${PRELUDE} class Repository<T> { @Fallback({ value: 1 }) async all(): Promise<T[]> { call() } }`,
    /'number' is not assignable/,
  ],
});

const BEING_TYPED = onCharge(`''`, 'later() { return receipt } count() { return 1 }');

const program = compile([
  BEING_TYPED,
  ...ACCEPTED.map(([, it]) => it),
  ...REFUSED.map(([, [it]]) => it),
]);

describe('@Fallback', () => {
  it.each(ACCEPTED)('accepts %s', (_, source) => {
    expect(program.problemsIn(source)).toEqual([]);
  });

  it('offers the names of the methods that fit', () => {
    const names = program.completionsAt(BEING_TYPED, BEING_TYPED.indexOf(`''`) + 1);
    expect(names).toContain('later');
    expect(names).not.toContain('count');
  });

  it.each(REFUSED)('refuses %s', (_, [source, complaint]) => {
    const messages = program.problemsIn(source).map(({ message }) => message);
    expect(messages).toEqual([expect.stringMatching(complaint)]);
  });
});
