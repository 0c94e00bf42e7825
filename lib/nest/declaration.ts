import type { Declared } from '../pipeline/resolve-stages.js';
import type { AnyFunction } from '../util/objects.js';

// Registered symbols and plain data, so that either copy of the package can read the other's.
const METHODS = Symbol.for('nestjs-ballast.methods');
const CLASS = Symbol.for('nestjs-ballast.class');
/** On a wrapper, from where Nest copies it to a route's handler. */
export const DECLARATION = Symbol.for('nestjs-ballast.declaration');

export interface MethodDeclaration extends Declared {
  /** The prototype that has the method, or the class for a static one. */
  readonly holder: object;
  readonly key: string | symbol;
  signalIndex?: number;
  /** Whether the method is an async generator, below any other decorator's wrapper. */
  isGenerator?: boolean;
  /** The topmost of our wrappers, which runs the pipeline. */
  wrapper?: AnyFunction;
}

/** Whether `@Detached()` is all that it has, so that the method keeps its own kind of result. */
export function isOnlyDetached(declared: MethodDeclaration): boolean {
  const { detached, stages, preset, priority, cancelOn, signalIndex } = declared;
  const others = preset ?? priority ?? cancelOn ?? signalIndex ?? Object.keys(stages)[0];
  return detached === true && others === undefined;
}

/** Whether it has no decorator of its own, and only its class's. */
export function isOnlyInherited(declared: MethodDeclaration): boolean {
  return (
    !declared.detached && isOnlyDetached({ ...declared, detached: true, signalIndex: undefined })
  );
}

export function ownMethods(holder: object): Map<string | symbol, MethodDeclaration> | undefined {
  return Reflect.getOwnMetadata(METHODS, holder) as ReturnType<typeof ownMethods>;
}

export function methodDeclaration(holder: object, key: string | symbol): MethodDeclaration {
  const methods = ownMethods(holder) ?? new Map<string | symbol, MethodDeclaration>();
  const declaration = methods.get(key) ?? { holder, key, stages: {} };
  Reflect.defineMetadata(METHODS, methods.set(key, declaration), holder);
  return declaration;
}

export function* prototypeChain(start: object): Generator<object> {
  for (let at: unknown = start; at; at = Object.getPrototypeOf(at)) yield at;
}

/** The decorated methods that instances of a class have, less those that a subclass overrides. */
export function declaredMethods(prototype: object): MethodDeclaration[] {
  const chain = [...prototypeChain(prototype)];
  return chain
    .flatMap((holder) => [...(ownMethods(holder)?.values() ?? [])])
    .filter(({ holder, key }) => Reflect.get(prototype, key) === Reflect.get(holder, key))
    .filter(({ key }, index, all) => all.findIndex((other) => other.key === key) === index);
}

/** What the decorators on this class, or else on its nearest decorated parent, ask for. */
export function classDeclaration(type: object): Declared | undefined {
  return Reflect.getMetadata(CLASS, type) as Declared | undefined;
}

export function ownClassDeclaration(type: object): Declared {
  if (!Reflect.hasOwnMetadata(CLASS, type)) {
    Reflect.defineMetadata(CLASS, { stages: {} }, type);
  }
  return Reflect.getOwnMetadata(CLASS, type) as Declared;
}
