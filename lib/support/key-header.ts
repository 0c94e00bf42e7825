const PRINTABLE_KEY = /^[\x20-\x7e]{1,255}$/;
/** A structured-field string, with any parameters. */
const QUOTED_KEY =
  /^"((?:[^"\\]|\\["\\])*)"(?:; *[a-z*][\w.*-]*(?:=(?:"(?:[^"\\]|\\["\\])*"|[^\s",;]+))?)*$/;

/** Node joins a header that was sent twice, as by a client and by its proxy, with a comma. */
function withoutRepeats(text: string): string {
  const parts = text.split(', ');
  for (let count = 1; count <= parts.length / 2; count++) {
    const repeats =
      parts.length % count === 0 && parts.every((it, index) => it === parts[index % count]);
    if (repeats) return parts.slice(0, count).join(', ');
  }
  return text;
}

/** As the header was written, with no repeat taken out. */
export function parseWholeKeyHeader(header: string): string | undefined {
  const text = header.trim();
  const key = text.startsWith('"') ? QUOTED_KEY.exec(text)?.[1]?.replace(/\\(.)/g, '$1') : text;
  return key !== undefined && PRINTABLE_KEY.test(key) ? key : undefined;
}

/** The header's value is a structured-field string (the IETF draft) or bare (Stripe). */
export function parseKeyHeader(header: string): string | undefined {
  return parseWholeKeyHeader(withoutRepeats(header.trim()));
}
