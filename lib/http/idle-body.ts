/** An event stream may rightly be quiet for long. Node's own fetch gives up on any body at this point. */
const EVENT_STREAM_MS = 300_000;
const DOWNLOAD_MS = 120_000;

export function defaultIdleMs(response: Response): number {
  return /^text\/event-stream/i.test(response.headers.get('content-type') ?? '')
    ? EVENT_STREAM_MS
    : DOWNLOAD_MS;
}

/** What the constructor cannot set. */
function dressAs(copy: Response, original: Response): Response {
  const { url, type, redirected, headers, statusText } = original;
  return Object.defineProperties(copy, {
    url: { value: url },
    type: { value: type },
    redirected: { value: redirected },
    headers: { value: headers },
    // It refuses a reason phrase that is not Latin-1.
    statusText: { value: statusText },
    clone: { value: () => dressAs(Response.prototype.clone.call(copy), original) },
  });
}

/** The same response, which calls `onIdle` if a read of its body waits for `idleMs`. A slow reader is not timed. */
export function withIdleLimit(response: Response, idleMs: number, onIdle: () => void): Response {
  const { body, status, headers, type } = response;
  // One that was made in this process has no socket to stall, and a status past 599 cannot be copied.
  if (!body || type === 'default' || status > 599) return response;
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  const timed = new ReadableStream({
    type: 'bytes',
    async pull(controller) {
      if (!reader) {
        // Through `response`, which Node cancels if it is collected.
        reader = (response.body as ReadableStream<Uint8Array>).getReader();
        reader.closed.catch(controller.error.bind(controller));
      }
      const timer = setTimeout(onIdle, idleMs);
      const { value } = await reader.read().finally(() => {
        clearTimeout(timer);
      });
      if (value) {
        controller.enqueue(value as Uint8Array<ArrayBuffer>);
        return;
      }
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel: (reason) => (reader ?? body).cancel(reason),
  });
  return dressAs(new Response(timed, { status, headers }), response);
}
