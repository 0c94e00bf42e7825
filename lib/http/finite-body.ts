import { ignore } from '../util/objects.js';

/** The most that is kept in memory, to be sent again. A form may hold a file of any size. */
const MAX_KEPT_BYTES = 16 * 2 ** 20;

/** A copy that has taken over the body, unless that came from a stream. */
export function takeFiniteBody(request: Request): Request | undefined {
  try {
    // The only way to tell: the standard refuses a stream in this mode, before it touches it.
    return new Request(request, { method: 'POST', mode: 'no-cors', cache: 'default' });
  } catch {
    return undefined;
  }
}

/** The body's bytes. If they are too many it gives nothing, and the request still has them all. */
export async function keptBytes(clone: Request): Promise<Buffer<ArrayBuffer> | undefined> {
  const reader = (clone.body as ReadableStream<Uint8Array>).getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    size += read.value.length;
    if (size > MAX_KEPT_BYTES) {
      // Not awaited: it resolves only when the original has been read too.
      reader.cancel().catch(ignore);
      return undefined;
    }
    chunks.push(read.value);
  }
  return Buffer.concat(chunks, size);
}
