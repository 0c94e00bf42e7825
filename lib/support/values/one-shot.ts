import { Readable } from 'node:stream';
import { guarded, isObject, isPlainObject } from '../../util/objects.js';
import { isDatabaseHandle } from './comparable.js';

type Shape = Record<PropertyKey, unknown>;

/** How far a search for streams goes among a call's arguments. */
const MAX_DEPTH = 4;
const MAX_OBJECTS = 1000;

function hasMethod(value: Shape, name: string): boolean {
  return typeof value[name] === 'function';
}

/** `unused` is a stream that nothing has touched yet. Nothing, for what can be used again. */
function useOf(value: Shape): 'used' | 'unused' | undefined {
  const usedIf = (used: unknown): 'used' | 'unused' => (used ? 'used' : 'unused');
  // An HTTP response; a socket, a gRPC call or a logger, which serve any number of attempts.
  if (hasMethod(value, 'writeHead')) return value.headersSent ? 'used' : undefined;
  if ('remoteAddress' in value || hasMethod(value, 'getPeer') || hasMethod(value, 'log')) {
    return undefined;
  }
  if ('bodyUsed' in value) return value.body ? usedIf(value.bodyUsed) : undefined;
  if (hasMethod(value, 'getReader')) {
    return usedIf(value.locked || Readable.isDisturbed(value as unknown as Readable));
  }
  if ('httpVersion' in value && isObject(value.headers)) {
    const { 'content-length': length, 'transfer-encoding': encoding } = value.headers;
    if (value.body !== undefined || !(Number(length) > 0 || encoding)) return undefined;
  }
  if ('readableDidRead' in value && !hasMethod(value, 'write')) {
    return usedIf(value.readableDidRead || value.readableFlowing || value.destroyed);
  }
  if ('readableDidRead' in value) {
    return usedIf(value.readableDidRead || value.readableLength || value.destroyed);
  }
  // These do not say whether they have been used.
  const isIterator =
    hasMethod(value, 'next') && (Symbol.iterator in value || Symbol.asyncIterator in value);
  const isStream =
    hasMethod(value, 'getWriter') || (hasMethod(value, 'pipe') && hasMethod(value, 'on'));
  return isIterator || isStream ? 'used' : undefined;
}

function fieldsOf(value: Shape): unknown[] {
  const { body, raw } = value;
  const isRequest = 'body' in value && 'raw' in value;
  if (Array.isArray(value) || isPlainObject(value)) return Object.values(value);
  // The streams inside a connection, such as a WebSocket, are its own business.
  if (hasMethod(value, 'emit') || isDatabaseHandle(value)) return [];
  // Fastify's request. If a parser has made a body, it is the one that read the stream.
  return isRequest ? [body ?? raw] : Object.values(value);
}

/**
 * The index of the first argument that holds a stream or iterator which an attempt has used, so
 * that another would see only what is left of it; -1 if there is none. `orMayUse` is for when an
 * attempt is still running.
 */
export function indexOfUsedStream(args: readonly unknown[], orMayUse: boolean): number {
  return args.findIndex((argument) => {
    const found = [{ value: argument, depth: 0 }];
    for (const { value, depth } of found) {
      if (!isObject(value) || ArrayBuffer.isView(value)) continue;
      const use = guarded(() => useOf(value));
      if (use === 'used' || (use && orMayUse)) return true;
      if (use || depth === MAX_DEPTH) continue;
      for (const field of guarded(() => fieldsOf(value)) ?? []) {
        if (isObject(field) && found.length < MAX_OBJECTS)
          found.push({ value: field, depth: depth + 1 });
      }
    }
    return false;
  });
}
