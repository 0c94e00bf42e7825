import { channel } from 'node:diagnostics_channel';
import type { PolicyEvent } from '../../core/index.js';
import { isObject } from '../../util/objects.js';

type Subscriber = (message: unknown, name: string) => unknown;

const NAME = 'nestjs-ballast';
const diagnostics = channel(NAME);

/**
 * Node's own `publish` turns what a subscriber throws into an uncaught exception, so the
 * subscribers are called from here, for as long as Node keeps them where they can be found.
 */
export function publish(event: PolicyEvent, onError: (error: unknown) => void): void {
  if (!diagnostics.hasSubscribers) return;
  const subscribers: unknown = Reflect.get(diagnostics, '_subscribers');
  if (!Array.isArray(subscribers)) {
    diagnostics.publish(event);
    return;
  }
  for (const subscriber of [...(subscribers as Subscriber[])]) {
    try {
      const result = subscriber(event, NAME);
      if (isObject(result)) Promise.resolve(result).catch(onError);
    } catch (error) {
      onError(error);
    }
  }
}
