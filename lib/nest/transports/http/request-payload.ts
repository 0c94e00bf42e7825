import type { IncomingMessage } from 'node:http';
import { types } from 'node:util';
import { ResilienceConfigError } from '../../../classify/errors.js';
import type { HasInbound } from '../../../context/inbound.js';
import { digest } from '../../../support/values/digest.js';
import { isObject, isPlainObject } from '../../../util/objects.js';

/** What Express's and Fastify's requests have in common. */
export type HttpRequest = Pick<IncomingMessage, 'headers' | 'method' | 'url'> &
  HasInbound & {
    readonly originalUrl?: string;
    readonly route?: { readonly path?: unknown };
    readonly routeOptions?: { readonly url?: unknown };
    readonly body?: unknown;
    /** Multer's uploads. */
    readonly file?: unknown;
    readonly files?: unknown;
  };

type Part = Record<PropertyKey, unknown>;

function refuse({ method = '' }: HttpRequest): never {
  throw new ResilienceConfigError(
    `${method} route`,
    'its body is streamed, unparsed or on disk, so two requests cannot be compared. ' +
      'Give @Idempotent a `fingerprint`, or a stale @Fallback a `key`.',
  );
}

function uploadsOf({ file, files }: HttpRequest): Part[] {
  return [file, isObject(files) ? Object.values(files) : []].flat(2).filter(isObject);
}

/** What stands for a file: its field, name and type, and a hash of its bytes. */
function summary(request: HttpRequest, file: Part): unknown {
  // Multer's name for the bytes, @fastify/multipart's, and express-fileupload's.
  const bytes = file.buffer ?? file._buf ?? (file.tempFilePath ? undefined : file.data);
  if (!types.isUint8Array(bytes)) refuse(request);
  const name = file.originalname ?? file.filename ?? file.name;
  return [file.fieldname, name, file.mimetype, digest(bytes)];
}

/** With `attachFieldsToBody`, @fastify/multipart fills the body with parts that hold streams. */
function withoutParts(request: HttpRequest, value: unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutParts(request, item));
  if (!isObject(value) || !('fieldname' in value && 'fields' in value)) return value;
  return value.type === 'file' ? summary(request, value) : value.value;
}

/** The body and the uploads. Throws if they are not all in memory to be compared. */
export function payloadOf(request: HttpRequest): unknown {
  const { headers } = request;
  let { body } = request;
  const hasBody = Number(headers['content-length']) > 0 || 'transfer-encoding' in headers;
  if (body === undefined ? hasBody : isObject(body) && typeof body.pipe === 'function') {
    refuse(request);
  }
  if (/^multipart\//i.test(headers['content-type'] ?? '') && isPlainObject(body)) {
    const fields = Object.entries(body);
    body = Object.fromEntries(fields.map(([name, value]) => [name, withoutParts(request, value)]));
  }
  const files = uploadsOf(request).map((file) => summary(request, file));
  return files.length > 0 ? { body, files } : { body };
}
