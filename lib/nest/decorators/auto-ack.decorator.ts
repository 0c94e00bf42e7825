import { ResilienceConfigError } from '../../classify/errors.js';
import { type AutoAckOptions, autoAckSchema } from '../../consumers/auto-ack.options.js';
import { parse } from '../../support/options.js';
import { setAutoAck } from '../internals/handler-extras.js';

/**
 * Settles a message of RabbitMQ, Kafka or BullMQ by its handler's outcome. A success is acknowledged,
 * a transient failure is tried again with backoff, and any other failure is dead-lettered.
 */
export function AutoAck(options: AutoAckOptions = {}): MethodDecorator {
  return (target, key, descriptor?: { value?: unknown }) => {
    const method = descriptor?.value;
    if (typeof method !== 'function') {
      throw new ResilienceConfigError('@AutoAck', "it belongs on a message handler's method.");
    }
    const label = `${target.constructor.name}.${String(key)}`;
    setAutoAck(method, { ...parse(autoAckSchema, options, `@AutoAck on ${label}`), label });
  };
}
