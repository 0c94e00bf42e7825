import type { AutoAckSettings } from '../../consumers/auto-ack.options.js';

/** Nest passes these from a handler's decorators to its server, and merges them in any order. */
const EXTRAS = 'microservices:pattern_extras';
const AUTO_ACK = Symbol.for('nestjs-ballast.auto-ack');

export function autoAckIn(extras: unknown): AutoAckSettings | undefined {
  return Reflect.get(Object(extras), AUTO_ACK) as AutoAckSettings | undefined;
}

export function autoAckOn(method: object): AutoAckSettings | undefined {
  return autoAckIn(Reflect.getMetadata(EXTRAS, method));
}

export function setAutoAck(method: object, settings: AutoAckSettings): void {
  const extras = Reflect.getMetadata(EXTRAS, method) as object | undefined;
  Reflect.defineMetadata(EXTRAS, { ...extras, [AUTO_ACK]: settings }, method);
}
