import { readFileSync } from 'node:fs';
import { types } from 'node:util';
import { type Call, hasTenants, requestOf, routeOf } from '../../contract/index.js';
import { tenantSignsOf } from '../../identity/caller.js';
import { ClaimReader } from '../../identity/claims.js';
import { namesTenant } from '../../identity/names.js';
import { digest } from '../../support/values/digest.js';
import { fingerprintOf } from '../../support/values/fingerprint.js';
import { guarded, isObject, isPlainObject } from '../../util/objects.js';
import type { IdempotentSettings } from './idempotency.options.js';

/** What a record says of the call that made it, as its `caller`. This is a stored format. */
export interface Provenance {
  readonly fingerprint: string;
  /** Set if keys were kept apart by tenant or instance, so that its own key says whose it is. */
  readonly isOwned?: true;
  /** Hashes of what looked like a tenant in the request, and in the instance, of a provider's call. */
  readonly request?: string;
  readonly instance?: string;
  /** The package that ran a method whose keys have no `name`. */
  readonly service?: string;
  /** The mark of the BullMQ job that it was given. */
  readonly job?: string;
}

export const OTHER_REQUEST = 'the request or its caller differs';

const MAX_SIGNS = 16;

let packageName: string | undefined;

function serviceName(): string | undefined {
  const read = (): unknown =>
    (JSON.parse(readFileSync('package.json', 'utf8')) as { name?: unknown }).name;
  if (packageName === undefined) {
    const name = guarded(read);
    packageName = typeof name === 'string' ? name : '';
  }
  return packageName || undefined;
}

function* leavesOf(value: unknown, path: string): Generator<[path: string, leaf: unknown]> {
  if (!isPlainObject(value) && !types.isMap(value)) yield [path, value];
  else {
    for (const [name, field] of types.isMap(value) ? value : Object.entries(value)) {
      yield* leavesOf(field, `${path}.${String(name)}`);
    }
  }
}

/** For each sign, the hash of where it was found and that of its value. */
function hashOf(read: () => unknown): string | undefined {
  const signs = guarded(read);
  if (signs === undefined) return undefined;
  return [...leavesOf(signs, '')]
    .slice(0, MAX_SIGNS)
    .map(([path, leaf]) => `${digest(path).slice(0, 8)}:${fingerprintOf(leaf).slice(0, 12)}`)
    .join();
}

function signsIn(instance: unknown): string | undefined {
  if (!isObject(instance) || !Object.keys(instance).some(namesTenant)) return undefined;
  const fields = Object.entries(instance).filter(([, it]) => !isObject(it));
  return hashOf(() => new ClaimReader(true).read(Object.fromEntries(fields), 'tenant'));
}

/** Only signs in one place are compared: a header here and a claim there may name one tenant. */
function nameOtherTenants(stored: string | undefined, own: string | undefined): boolean {
  if (!stored || !own) return false;
  const values = new Map(stored.split(',').map((sign) => sign.split(':') as [string, string]));
  return own.split(',').some((sign) => {
    const [place = '', value] = sign.split(':');
    return (values.get(place) ?? value) !== value;
  });
}

export function provenanceOf(
  settings: IdempotentSettings,
  call: Call,
  fingerprint: string,
  job: string | undefined,
): Provenance {
  const service = settings.isNamed ? undefined : serviceName();
  if (hasTenants(call) || settings.perInstance) return { fingerprint, isOwned: true, service, job };
  if (routeOf(call)) return { fingerprint, service, job };
  const inbound = requestOf(call);
  return {
    fingerprint,
    request: inbound && hashOf(() => tenantSignsOf(inbound)),
    instance: settings.perInstance === false ? undefined : signsIn(call.target),
    service,
    job,
  };
}

/** Nothing, if that is all that it has. */
export function withoutFingerprint(provenance: Provenance): Partial<Provenance> | undefined {
  const { isOwned, request, instance, service, job } = provenance;
  return (isOwned ?? request ?? instance ?? service ?? job)
    ? { isOwned, request, instance, service, job }
    : undefined;
}

export function provenanceIn(record: string): Provenance | undefined {
  // It stands first, so that a large result need not be parsed twice.
  const text = /^\{"v":1,"caller":(\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\})/.exec(record)?.[1];
  return text === undefined ? undefined : (JSON.parse(text) as Provenance);
}

/** Why a record is not this call's, if it is not. A job may repeat what a request began. */
export function conflictBetween(
  stored: Partial<Provenance> | undefined,
  own: Partial<Provenance>,
): string | undefined {
  const differs = (field: keyof Provenance): boolean =>
    Boolean(stored?.[field] && own[field] && stored[field] !== own[field]);
  if (differs('fingerprint')) return OTHER_REQUEST;
  if (
    nameOtherTenants(stored?.request, own.request) ||
    nameOtherTenants(stored?.instance, own.instance)
  ) {
    return 'another tenant has used it. To keep their keys apart, set forRoot({ tenant })';
  }
  return differs('service')
    ? `the service ${String(stored?.service)} has used it. Give @Idempotent a \`name\` that is this service's own`
    : undefined;
}
