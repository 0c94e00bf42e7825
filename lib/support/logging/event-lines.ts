import type { Log, PolicyEvent } from '../../core/index.js';
import { processWide } from '../../util/process-wide.js';

/** Writes what an operator should know of an event. */
export type EventLine<Event> = (event: Event & { readonly method: string }, log: Log) => void;

/** By the type of event, from the definitions. Policies outside any application log too. */
export const eventLines = processWide('event-lines', () => new Map<string, EventLine<never>>());

/** One warning for each policy and type of event, in 30 s. */
export function warning<Event extends PolicyEvent>(
  text: (event: Event & { readonly method: string }) => string,
): EventLine<Event> {
  return (event, log) => {
    log.warn(`${event.type} ${event.policy}`, () => text(event));
  };
}
