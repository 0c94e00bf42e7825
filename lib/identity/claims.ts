import { types } from 'node:util';
import { isDatabaseHandle } from '../support/values/comparable.js';
import { isOpaque, UnreadableIdentity } from '../support/values/readable.js';
import { isObject, isPlainObject } from '../util/objects.js';
import { namesCredential, namesDelivery, namesId, namesRenewal, namesTenant } from './names.js';

/**
 * How much of a user, session or parameter counts.
 * - `tenant`: the fields that name a tenant.
 * - `who`: its text and ids. A balance or a flag may be changed by the very call that is repeated.
 * - `all`: everything that lasts from one request to the next.
 */
export type Detail = 'tenant' | 'who' | 'all';

const MAX_DEPTH = 8;
const MAX_OBJECTS = 10_000;

function isConnection(value: Record<PropertyKey, unknown>): boolean {
  return typeof value.emit === 'function' || isDatabaseHandle(value);
}

/** Mongoose and Sequelize keep an entity's columns one level down. */
function hiddenTenants(entity: Record<PropertyKey, unknown>): [string, unknown][] {
  const columns = Object(entity._doc ?? entity.dataValues ?? entity) as object;
  return Object.entries(columns).filter(([name]) => namesTenant(name));
}

/** Reads what tells one caller from another out of objects that were not made for that. */
export class ClaimReader {
  private readonly seen = new Set<object>();

  /** Where the caller is known by an id, its secrets may change. */
  constructor(private readonly isIdentified: boolean) {}

  /** Nothing, if nothing of `value` counts. Throws if some of it cannot be read. */
  read(value: unknown, detail: Detail, name = '', depth = 0): unknown {
    if (value === null || value === undefined || typeof value === 'function') return undefined;
    if (this.changesByItself(name)) return undefined;
    const own = detail === 'tenant' && namesTenant(name) ? 'who' : detail;
    if (isObject(value)) return this.readObject(value, own, name, depth);
    if (own === 'tenant') return undefined;
    if (typeof value === 'symbol') throw new UnreadableIdentity('a symbol');
    const isAmount =
      typeof value !== 'string' && name !== '' && !namesId(name) && !namesTenant(name);
    return own === 'who' && isAmount ? undefined : value;
  }

  private changesByItself(name: string): boolean {
    if (name === '') return false;
    // `request.auth` and `user.session` hold claims, and are no secret themselves.
    const isSecret = namesCredential(name) && !['auth', 'session'].includes(name);
    return (
      namesRenewal(name) ||
      (namesDelivery(name) && !namesTenant(name)) ||
      (isSecret && this.isIdentified)
    );
  }

  private readObject(
    given: Record<PropertyKey, unknown>,
    detail: Detail,
    name: string,
    depth: number,
  ): unknown {
    if (types.isDate(given)) return name === '' ? given : undefined;
    if (this.seen.has(given)) return undefined;
    const value: unknown =
      typeof given.toJSON === 'function' ? (given as { toJSON(): unknown }).toJSON() : given;
    if (!isObject(value)) return this.read(value, detail, name === '' ? '' : 'id', depth);
    if (isConnection(value)) return undefined;
    if (detail === 'tenant' && (depth > 2 || (depth > 0 && !isPlainObject(value))))
      return undefined;
    if (detail !== 'tenant' && isOpaque(value))
      throw new UnreadableIdentity(`a ${value.constructor.name}`);
    if (depth > MAX_DEPTH || this.seen.add(given).size > MAX_OBJECTS) {
      throw new UnreadableIdentity('too many objects');
    }
    if (types.isArrayBufferView(value)) return detail === 'tenant' ? undefined : value;

    // A related entity is known by its id, whatever becomes of its other fields.
    const id = value.id ?? value._id;
    if (detail === 'who' && depth > 0 && id !== undefined)
      return this.read(id, detail, 'id', depth + 1);
    if (Array.isArray(value) || types.isSet(value)) {
      const items = [...value].map((item: unknown) => this.read(item, detail, name, depth + 1));
      const counted = items.filter((item) => item !== undefined);
      return counted.length > 0 ? new Set(counted) : undefined;
    }
    const fields = types.isMap(value) ? [...value] : Object.entries(value);
    // An entity's `toJSON` often leaves its tenant out.
    if (value !== given) fields.unshift(...hiddenTenants(given));
    const claims = fields
      .map(
        ([key, field]) => [String(key), this.read(field, detail, String(key), depth + 1)] as const,
      )
      .filter(([, claim]) => claim !== undefined);
    return claims.length > 0 ? Object.fromEntries(claims) : undefined;
  }
}
