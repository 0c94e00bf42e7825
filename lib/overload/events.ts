import type { PolicyEvent } from '../core/contract.js';
import { type EventLine, eventLines } from '../support/logging/event-lines.js';

/** The service has begun or ceased to refuse requests, as its event loop cannot keep up. */
export type OverloadEvent = PolicyEvent &
  (
    | { readonly type: 'overload-began' }
    | { readonly type: 'overload-ended'; readonly refused: number }
  );

const line: EventLine<OverloadEvent> = (event, log) => {
  if (event.type === 'overload-began')
    log.stateChange('The service', 'warn', 'is overloaded, and refuses requests');
  else
    log.stateChange(
      'The service',
      'log',
      `keeps up again, after refusing ${event.refused} requests`,
    );
};
eventLines.set('overload-began', line).set('overload-ended', line);
