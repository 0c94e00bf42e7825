import type { IncomingMessage } from 'node:http';
import { ResilienceConfigError } from '../../core/errors.js';
import { isObject } from '../../core/types.js';

/** What Express's and Fastify's requests have in common. */
export type HttpRequest = Pick<IncomingMessage, 'headers' | 'method' | 'url'> & {
  readonly originalUrl?: string;
  readonly body?: unknown;
  /** Multer's uploads. */
  readonly file?: unknown;
  readonly files?: unknown;
};

function uploadsOf({ file, files }: HttpRequest): Record<PropertyKey, unknown>[] {
  return [file, isObject(files) ? Object.values(files) : []].flat(2).filter(isObject);
}

/** The body and the uploads. Throws if they are not all in memory to be compared. */
export function payloadOf(request: HttpRequest): unknown {
  const { headers, body } = request;
  const uploads = uploadsOf(request);
  const hasBody = Number(headers['content-length']) > 0 || 'transfer-encoding' in headers;
  const isHidden =
    uploads.some(({ buffer }) => !buffer) ||
    (hasBody && body === undefined) ||
    (isObject(body) && typeof body.pipe === 'function');
  if (isHidden) {
    throw new ResilienceConfigError(
      `${request.method ?? ''} route`,
      'its body is streamed, unparsed or on disk, so two requests cannot be compared. ' +
        'Give @Idempotent a `fingerprint`, or a stale @Fallback a `key`.',
    );
  }
  const files = uploads.map((it) => [it.fieldname, it.originalname, it.mimetype, it.buffer]);
  return files.length > 0 ? { body, files } : { body };
}
