import type { PolicyEvent } from '../core/contract.js';
import { eventLines, type EventLine, warning } from '../support/logging/event-lines.js';
import { explain } from '../support/logging/log.js';

/** What became of a message. `policy` names its handler, or else its pattern or queue. */
export type MessageEvent = PolicyEvent & { readonly error: unknown } & (
    | { readonly type: 'message-deferred' | 'message-dead-lettered' | 'message-dropped' }
    | { readonly type: 'message-retried'; readonly attempt: number; readonly delayMs: number }
  );

const LINES: Record<MessageEvent['type'], string> = {
  'message-deferred': 'a message waits, as it was turned away',
  'message-retried': 'a message will be handled again, as it failed',
  'message-dead-lettered': 'a message was dead-lettered',
  'message-dropped': 'a message was given up, and its transport will not deliver it again',
};

for (const [type, text] of Object.entries(LINES)) {
  const line: EventLine<MessageEvent> = warning(
    ({ policy, error }) => `${policy}: ${text}: ${explain(error)}`,
  );
  eventLines.set(type, line);
}
