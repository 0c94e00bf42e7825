import type { PriorityLevel } from '../core/call.js';
import type { CancelOnOptions } from '../core/client.js';
import type { AnyFunction } from '../core/types.js';
import type {
  DegradeSource,
  FallbackSettings,
  StaleSettings,
} from '../fallback/fallback.options.js';
import type { IdempotentOptions } from '../idempotency/idempotency.options.js';
import type { StageKey, StageOptions } from './stages.js';

// Registered symbols and plain data, so that either copy of the package can read the other's.
const METHODS = Symbol.for('nestjs-ballast.methods');
const CLASS = Symbol.for('nestjs-ballast.class');

export type FallbackSource =
  | { readonly method: string | symbol }
  | { readonly call: AnyFunction }
  | { readonly value: unknown }
  | StaleSettings;

/** What the decorators on one method, or on one controller class, ask for. */
export interface Declared {
  stages: Partial<Record<StageKey, StageOptions>>;
  preset?: { readonly preset: string; readonly name?: string };
  priority?: PriorityLevel;
  cancelOn?: CancelOnOptions;
  detached?: boolean;
  idempotent?: IdempotentOptions;
  /** Top to bottom. */
  fallbacks: (FallbackSettings & { readonly source: FallbackSource })[];
  degrades: (FallbackSettings & { readonly source: DegradeSource })[];
}

export interface MethodDeclaration extends Declared {
  /** The prototype that has the method, or the class for a static one. */
  readonly holder: object;
  readonly key: string | symbol;
  signalIndex?: number;
  /** The topmost of our wrappers, which runs the pipeline. */
  wrapper?: AnyFunction;
}

/** Whether `@Detached()` is all that it has, so that the method keeps its own kind of result. */
export function isOnlyDetached(declared: MethodDeclaration): boolean {
  const { detached, stages, fallbacks, degrades, preset, priority, idempotent, cancelOn } =
    declared;
  const others = [...Object.keys(stages), ...fallbacks, ...degrades];
  const options = preset ?? priority ?? idempotent ?? cancelOn ?? declared.signalIndex;
  return detached === true && others.length === 0 && options === undefined;
}

export function ownMethods(holder: object): Map<string | symbol, MethodDeclaration> | undefined {
  return Reflect.getOwnMetadata(METHODS, holder) as ReturnType<typeof ownMethods>;
}

export function methodDeclaration(holder: object, key: string | symbol): MethodDeclaration {
  const methods = ownMethods(holder) ?? new Map<string | symbol, MethodDeclaration>();
  const declaration = methods.get(key) ?? { holder, key, stages: {}, fallbacks: [], degrades: [] };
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
    Reflect.defineMetadata(CLASS, { stages: {}, fallbacks: [], degrades: [] }, type);
  }
  return Reflect.getOwnMetadata(CLASS, type) as Declared;
}
