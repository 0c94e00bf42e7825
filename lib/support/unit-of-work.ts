import { randomUUID } from 'node:crypto';
import { inspect, isDeepStrictEqual } from 'node:util';
import { guarded, isObject, isPlainObject } from '../util/objects.js';
import { copyOf } from './values/copy.js';

// MikroORM keeps changes in its entities until it is flushed, and a rollback leaves them there.

interface Collection {
  isInitialized(): boolean;
  isDirty(): boolean;
  getItems(check: false): unknown[];
  hydrate(items: unknown[]): void;
}

interface Entity extends Record<string, unknown> {
  readonly __helper: {
    readonly __meta: {
      readonly props: readonly { readonly name: string; readonly getter?: boolean }[];
    };
    readonly __initialized: boolean;
    __originalEntityData: unknown;
  };
}

interface Manager {
  flush(): Promise<void>;
  getComparator(): { prepareEntity(entity: Entity): unknown };
  getUnitOfWork(): {
    getIdentityMap(): { values(): Entity[] };
    getPersistStack(): Set<Entity>;
    getRemoveStack(): Set<Entity>;
  };
}

const isCollection = (value: unknown): value is Collection =>
  isObject(value) && 'hydrate' in value && 'isDirty' in value;

function entitiesOf(em: Manager): Entity[] {
  const work = em.getUnitOfWork();
  const all = new Set([...work.getIdentityMap().values(), ...work.getPersistStack()]);
  return [...all].filter((it) => it.__helper.__initialized);
}

function fieldsOf(entity: Entity): [string, unknown][] {
  return entity.__helper.__meta.props
    .filter((it) => !it.getter)
    .map(({ name }) => [name, entity[name]]);
}

function describeUnflushed(em: Manager): string {
  const changes = entitiesOf(em).flatMap((entity) => {
    const data = em.getComparator().prepareEntity(entity);
    const lists = fieldsOf(entity).flatMap(([, it]) =>
      isCollection(it) && it.isDirty() ? it.getItems(false).length : [],
    );
    const isClean =
      lists.length === 0 && isDeepStrictEqual(data, entity.__helper.__originalEntityData);
    return isClean
      ? []
      : [inspect([data, lists], { depth: null, maxArrayLength: null, maxStringLength: null })];
  });
  return [em.getUnitOfWork().getRemoveStack().size, ...changes].join();
}

/** For an ORM that has a unit of work. */
export function unitOfWorkOf(handle: unknown): { flush?(): Promise<void>; unflushed?(): string } {
  if (!isObject(handle) || !('getUnitOfWork' in handle)) return {};
  const em = handle as unknown as Manager;
  // What cannot be read is taken to have changed.
  return {
    flush: () => em.flush(),
    unflushed: () => guarded(() => describeUnflushed(em)) ?? randomUUID(),
  };
}

/** The function that it returns puts the manager's entities back as they are now. */
export function rememberEntities(handle: object): () => void {
  const restorers = entitiesOf(handle as Manager).map((entity) => {
    const { __originalEntityData: original } = entity.__helper;
    const fields = fieldsOf(entity).map(([name, value]): (() => void) => {
      if (!isCollection(value)) {
        // A JSON column may be changed in place.
        const kept =
          isPlainObject(value) || Array.isArray(value)
            ? (guarded(() => copyOf(value)) ?? { value }).value
            : value;
        return () => {
          if (entity[name] !== kept) entity[name] = kept;
        };
      }
      const items = value.isInitialized() && !value.isDirty() ? value.getItems(false) : undefined;
      return () => {
        if (items) value.hydrate(items);
      };
    });
    return () => {
      for (const restore of fields) restore();
      entity.__helper.__originalEntityData = original;
    };
  });
  return () => {
    for (const restore of restorers) restore();
  };
}
